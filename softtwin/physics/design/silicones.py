"""The moduli and densities of common casting silicones. docs/design.md gives the source of each."""

from typing import NamedTuple

_PSI = 6894.757


class Silicone(NamedTuple):
    """A rubber's Young's modulus at small strains, in Pa, and its density in kg/m³."""

    modulus: float
    density: float


def _from_data_sheet(stress_psi: float, density: float) -> Silicone:
    """A data sheet gives the stress at twice the length, which in a neo-Hookean solid is 7/12 of Young's modulus."""
    return Silicone(round(12 / 7 * stress_psi * _PSI, -3), density)


SILICONES = {
    "Ecoflex 00-10": _from_data_sheet(8, 1040),
    "Ecoflex 00-30": _from_data_sheet(10, 1070),
    "Ecoflex 00-50": _from_data_sheet(12, 1070),
    "Dragon Skin 10": _from_data_sheet(22, 1070),
    "Dragon Skin 20": _from_data_sheet(49, 1080),
    "Dragon Skin 30": _from_data_sheet(86, 1080),
    "Elastosil M4601": Silicone(6 * 110e3, 1100),  # The modulus is 6 C10 of a Yeoh fit. The density is assumed.
}
"""Common silicones by name. A cast part's modulus can be half or twice the value here."""
