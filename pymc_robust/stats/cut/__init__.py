"""The parts of De Blasi and Walker's cut update, which `discrepancy` puts together."""
