"""Where a source keeps its figures, as its settings say."""

from dataclasses import dataclass

from toolloop import Settings


@dataclass(frozen=True)
class Column:
    default_name: str
    # What the names of the source's settings begin with.
    prefix: str
    # "sum", "same", or "" to refuse a SKU that is on several rows.
    repeats: str = ""
    sku_field: str = ""
    units_field: str = ""
    sheets: str = ""

    @classmethod
    def from_settings(cls, settings: Settings, prefix: str, default_name: str) -> "Column":
        return cls(
            default_name,
            prefix,
            repeats=settings.text(f"{prefix}_REPEATS") and settings.choice(f"{prefix}_REPEATS", ("sum", "same")),
            sku_field=settings.text(f"{prefix}_SKU_FIELD"),
            units_field=settings.text(f"{prefix}_UNITS_FIELD"),
            sheets=settings.text(f"{prefix}_SHEETS"),
        )

    @property
    def name(self) -> str:
        return self.units_field or self.default_name

    @property
    def sku_name(self) -> str:
        return self.sku_field or "sku"
