"""The boards that FINN supports, from table 4.2 of de Rooij 2021. Where it has two LUT counts, the lower."""

from typing import NamedTuple


class FinnBoard(NamedTuple):
    name: str
    luts: int
    dsp: int
    block_ram_mbit: float | None
    """None where the table gives no figure."""


BOARDS = (
    FinnBoard("Pynq-Z1/Z2", 53_200, 220, 4.9),
    FinnBoard("Ultra96", 70_560, 360, 7.6),
    FinnBoard("ZC706", 218_600, 900, 19.2),
    FinnBoard("ZCU104", 230_400, 1728, 11.0),
    FinnBoard("ZCU102", 274_000, 2520, 32.1),
    FinnBoard("Alveo U50", 872_000, 5952, None),
    FinnBoard("Alveo U280", 1_079_000, 9024, 2016 * 36 / 1024),
    FinnBoard("Alveo U200", 1_182_000, 6840, None),
    FinnBoard("Alveo U250", 1_341_000, 12_228, None),
)
_BITS_PER_LUT = 64


def lut_share(board: FinnBoard, luts: int, weight_bits: int) -> float:
    """Of the board's LUTs. Weights that find no block RAM are stored in LUTs too."""
    spilt_bits = max(0.0, weight_bits - (board.block_ram_mbit or 0) * 2**20)
    return (luts + spilt_bits / _BITS_PER_LUT) / board.luts
