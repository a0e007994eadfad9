"""`toolloop init`: writes an app from the example's files, and later brings those files up to a new release."""

import base64
import hashlib
import json
import re
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

from toolloop import template
from toolloop.errors import Failure

# pyproject.toml puts the same files into the wheel.
EXAMPLE = (
    *("function_app.py", "host.json", "local.settings.example.json", ".funcignore", ".gitignore", ".python-version"),
    *("orchestrators", "activities", "agents", "infra", "azure.yaml", "connector", "evals.yaml"),
    *("tests/__init__.py", "tests/test_app.py"),
)
# The hash of each file as it was written, by which a later `init` knows the files that the user has changed.
RECORD = ".toolloop-files.json"
_REQUIREMENT = re.compile(r"^(\S*/toolloop-\S+\.whl|toolloop\b(?![-_.]).*|git\+\S*toolloop\S*)[ \t]*$", re.MULTILINE)


def write_app(folder: Path) -> list[str]:
    """Returns what to tell the user. A file that the user has written, changed or deleted is left as it is."""
    if folder.resolve() == template.FOLDER.resolve():
        raise Failure("not_written", "This folder is the example app itself. Name another, such as ../my-app.")
    if (folder / "toolloop" / "__init__.py").exists():
        advice = "Name a new folder, and copy your tools into its activities/."
        raise Failure("not_written", f"This folder has toolloop's source, which would hide the library. {advice}")
    for wheel_file in folder.glob("vendor/toolloop-*.whl"):
        if _numbers(theirs := wheel_file.name.split("-")[1]) > _numbers(distribution("toolloop").version):
            advice = "Install its requirements.txt; or, to go back, delete the wheel in vendor/ first."
            raise Failure("not_written", f"This app is on toolloop {theirs}, which is newer than this. {advice}")
    try:
        record = folder / RECORD
        before: dict[str, str] = json.loads(record.read_bytes()) if record.exists() else {}
        example = dict(_files(template.FOLDER, *EXAMPLE))
        wheel = _write_wheel(folder, example)
        notes = [note for name in sorted({*example, *before}) for note in _update(folder, name, before, example)]
        _require(folder / "requirements.txt", f"./{wheel}")
        record.write_text(json.dumps({name: _hash(data) for name, data in example.items()}, indent=1) + "\n")
    except (OSError, ValueError) as error:
        raise Failure("not_written", f"The app in {folder} cannot be written: {error}.") from None
    done = f"{'Updated' if before else 'Wrote'} the app in {folder}, with {wheel}."
    return [*notes, done, 'Put your tools in activities/, and try them there with `toolloop ask "…"`.']


def _update(folder: Path, name: str, before: dict[str, str], example: dict[str, bytes]) -> Iterator[str]:
    file, new = folder / name, example.get(name)
    if not file.resolve().is_relative_to(folder.resolve()):
        return
    current = _hash(file.read_bytes()) if file.exists() else None
    if current != before.get(name):
        if current and new is not None and _hash(new) not in (current, before.get(name)):
            yield f"Kept your {name}. This release's version is {template.FOLDER / name}."
    elif new is None:
        file.unlink()
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(new)


def _require(file: Path, line: str) -> None:
    text = file.read_text("utf-8-sig") if file.exists() else "# toolloop pins its own dependencies. Add yours below.\n"
    updated, found = _REQUIREMENT.subn(line, text)
    file.write_text(updated if found else f"{text.rstrip()}\n{line}\n", "utf-8")


def _write_wheel(folder: Path, example: dict[str, bytes]) -> str:
    """toolloop is on no package index, so the app carries a wheel of the running copy, which Azure's build installs."""
    installed, package = distribution("toolloop"), Path(__file__).parents[1]
    information = f"toolloop-{installed.version}.dist-info"
    files = dict(_files(package.parent, "toolloop")) | {
        f"toolloop/example/{name}": data for name, data in example.items()
    }
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{information}/{name}"] = (installed.read_text(name) or "").encode()
    rows = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for name, data in files.items()
    ]
    files[f"{information}/RECORD"] = "".join([*rows, f"{information}/RECORD,,\n"]).encode()
    wheel = folder / "vendor" / f"toolloop-{installed.version}-py3-none-any.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    for old in wheel.parent.glob("toolloop-*.whl"):
        old.unlink()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            # With a fixed date, the same release gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"vendor/{wheel.name}"


def _files(root: Path, *names: str) -> Iterator[tuple[str, bytes]]:
    for name in names:
        for file in sorted([root / name, *(root / name).rglob("*")]):
            if file.is_file() and "__pycache__" not in file.parts:
                yield file.relative_to(root).as_posix(), file.read_bytes()


def _hash(data: bytes) -> str:
    # Git on Windows changes line endings, which is no change by the user.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
