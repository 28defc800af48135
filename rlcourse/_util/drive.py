"""Google Drive, as Colab mounts it."""

from pathlib import Path

MOUNTS = (Path("/content/drive"), Path("/content/gdrive"))


def root_on_drive(folder: Path) -> Path | None:
    """Such as /content/drive/MyDrive, which is there only while the Drive is mounted."""
    return next((path for path in (folder, *folder.parents) if path.parent in MOUNTS), None)
