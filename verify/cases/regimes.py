"""The names of the value regimes, plainest first, and what each means to a reader."""

FINITE = {
    "normal": "normal values",
    "positive": "positive values",
    "negative": "negative values",
    "large": "values of size 30",
    "integers": "small integers",
    "zeros": "exact zeros",
    "ties": "tied values",
    "constant": "one repeated value",
    "sparse": "a few spikes among zeros",
    "large-mean": "a large mean",
    "negative-mean": "a large negative mean",
    "small": "values of size 1e-3",
    "tiny": "values of size 1e-6",
    "huge": "huge values",
    "wide": "values from 1e-6 to 1e6",
    "all-zero": "nothing but zeros",
}
NON_FINITE = {"masked": "runs of -inf", "nan": "NaN", "inf": "infinities"}
FUZZ_ONLY = {"vast": "values up to 1e15", "minute": "values down to 1e-15"}
INDEX = {
    "normal": "any valid indices",
    "constant": "one repeated index",
    "ends": "the first and last index",
    "extras": "the listed extra indices",
    "all-extras": "nothing but the listed extra indices",
}
INTEGER = ("normal", "positive", "negative", "zeros", "constant", "huge", "all-zero")
GIVEN = "given"  # the values of an example tensor or of a module's parameter
UPSTREAM = ("normal", "sparse", "constant", "large", "small", "positive")

# Regimes in which exact ties or zeros are the point.
TIED = frozenset({"integers", "zeros", "ties", "constant", "sparse", "all-zero"})
MEANING = {**INDEX, **FINITE, **NON_FINITE, **FUZZ_ONLY, GIVEN: "the given values"}
