"""Real tables that stand as populations: samples are drawn from them, and the truth is known."""
