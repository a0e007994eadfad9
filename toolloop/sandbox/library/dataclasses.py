from typing import Any

__all__ = ["asdict", "astuple", "fields", "replace"]


def asdict(instance: Any) -> Any:
    return {name: copied(getattr(instance, name), asdict) for name in instance.__dataclass_fields__}


def astuple(instance: Any) -> Any:
    return tuple(copied(getattr(instance, name), astuple) for name in instance.__dataclass_fields__)


def fields(instance: Any) -> Any:
    return tuple(instance.__dataclass_fields__.values())


def replace(instance: Any, **changes: Any) -> Any:
    values = {name: getattr(instance, name) for name in instance.__dataclass_fields__}
    return type(instance)(**(values | changes))


def copied(value: Any, convert: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        return convert(value)
    if isinstance(value, dict):
        return {key: copied(part, convert) for key, part in value.items()}
    if isinstance(value, list):
        return [copied(part, convert) for part in value]
    return tuple(copied(part, convert) for part in value) if isinstance(value, tuple) else value
