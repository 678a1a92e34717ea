"""RDKit's random generator, from which `MolToSmiles(doRandom=True)` draws. Neither torch nor Python seeds it."""

import sys


def seed_rdkit(seed: int) -> None:
    """Does nothing unless the program uses RDKit."""
    chem = sys.modules.get("rdkit.Chem")
    if chem is not None:
        # `rdBase.SeedRandomNumberGenerator` seeds another generator. This call seeds the right one, from 1 up.
        chem.MolToRandomSmilesVect(chem.Mol(), 0, randomSeed=1 + seed % (2**31 - 1))
