import os

# The suite is about our own lowerings, so work that would go to the CPU is a failure.
os.environ["SYSTOLIC_FALLBACK"] = "error"
