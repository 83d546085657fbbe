"""The boards that FINN supports, from table 4.2 of de Rooij 2021. Where it has two LUT counts, the lower."""

from typing import NamedTuple


class Board(NamedTuple):
    name: str
    luts: int
    dsp: int
    block_ram_mbit: float | None
    """None where the table gives no figure."""


BOARDS = (
    Board("Pynq-Z1/Z2", 53_200, 220, 4.9),
    Board("Ultra96", 70_560, 360, 7.6),
    Board("ZC706", 218_600, 900, 19.2),
    Board("ZCU104", 230_400, 1728, 11.0),
    Board("ZCU102", 274_000, 2520, 32.1),
    Board("Alveo U50", 872_000, 5952, None),
    Board("Alveo U280", 1_079_000, 9024, 2016 * 36 / 1024),
    Board("Alveo U200", 1_182_000, 6840, None),
    Board("Alveo U250", 1_341_000, 12_228, None),
)
_BITS_PER_LUT = 64


def lut_share(board: Board, luts: int, weight_bits: int) -> float:
    """Of the board's LUTs. Weights that find no block RAM are stored in LUTs too."""
    spilt_bits = max(0.0, weight_bits - (board.block_ram_mbit or 0) * 2**20)
    return (luts + spilt_bits / _BITS_PER_LUT) / board.luts
