"""How much memory and how many draws a computation may use. Sizes count 8-byte numbers."""

CACHED_CELLS = 60_000  # An array that stays in the processor's cache for several passes.
BATCH_CELLS = 2_000_000  # An array that is made and dropped within a loop: 16 MB.
WORKING_CELLS = 20_000_000  # An array that is held while a method runs: 160 MB.
RESULT_CELLS = 200_000_000  # The largest array that a result may need: 1.6 GB.

# Methods that hold dense matrices over the parameters take minutes at this many.
MAX_PARAMETERS = 500
# With fewer draws, or fewer rows, a covariance is off by over a factor of 3 in some direction.
SAMPLES_PER_PARAMETER = 5

# Subsets of a fit's draws. They leave 11%, 7%, 3.5% and 2% of Monte Carlo error in an sd.
FEW_DRAWS, MIN_DRAWS, SOME_DRAWS, MANY_DRAWS = 40, 100, 400, 1000
STANDARD_ERRORS = 4  # A test allows for this many standard errors of Monte Carlo error.
SEARCHED_ENTRIES = 100  # A search that takes a pass for each entry of θ tries at most this many.
FEWEST_DRAWS = 20  # Fewer have no interval to check or to reshape.
