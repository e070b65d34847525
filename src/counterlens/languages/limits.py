"""The largest input that counterlens takes. docs/languages.md states the same figures."""

MAX_LENGTH = 2048
MAX_COUNTERS = 64  # zero tests are bits of one 64-bit word
MAX_PAIRS = 64  # of brackets
MAX_STATES = 256
MAX_SYMBOLS = 256
MAX_RULES = 2048
MAX_STEP = 1_000_000  # times MAX_LENGTH, still a 32-bit counter
MAX_STRINGS = 2_000_000
MAX_TOKENS = 100_000_000
MAX_CORPUS_BYTES = 100 * 2**20
MAX_CONFIGURATIONS = 1_000_000  # that a sampler explores, among counters that depend on each other
