"""What a user may tell the readers where a file does not speak for itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    """One of `FORMATS`. By default the file's ending decides."""
    dataset: str | None = None
    """The array or group in an HDF5, MAT or NPZ file."""
    x: list[str] = field(default_factory=list)
    """The columns with horizontal positions; wildcards work."""
    y: list[str] = field(default_factory=list)
    action: str | None = None
    """The column with the controller's output."""
    bunch: int | None = None
    """Its number in an accelerator format. By default the first."""
    turn_axis: int | None = None
    """Of a matrix. By default the longer one."""
    decimal: str | None = None
    encoding: str = "utf-8-sig"
