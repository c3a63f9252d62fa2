"""Small changes to a valid input, which leave most of it valid, so that a parser reads far into it."""

from hypothesis import strategies as st

NUMBERS = ["0", "1", "2", "3", "-1", "-2", "0.5", "1.5", "-0.0", "1e-320", "1e308", "1e999", "007", "1_0", "²", "٣", "2147483648", "9223372036854775807", "9" * 40, "9" * 5000]  # fmt: skip
ODD_TEXT = ["\0", "\x1a", "\x1b[2J", "\r", "\x0b", "\x85", "\xa0", "\u2028", "\ufeff", "ß", "İ", "ǆ", "日本", "😀", "\\", "%", "{}", "x" * 300]  # fmt: skip


def mutated(random, pieces, words, alike=lambda piece: ()):
    """`alike` gives the pieces that could stand in the place of one."""
    pieces = list(pieces)
    for _ in range(random.choice([1, 1, 1, 1, 1, 1, 2, 2, 3, 6])):
        at = random.randrange(len(pieces) + 1)
        end = at + random.choice([1, 1, 2, 3, 8, 40])
        match random.choice(["drop", "repeat", "move", "cut", "insert", "insert", "replace", *["swap"] * 14]):
            case "drop":
                del pieces[at:end]
            case "repeat":
                pieces[at:end] *= random.choice([2, 2, 3, 120])
            case "move":
                pieces[at:end], taken = [], pieces[at:end]
                pieces.insert(random.randrange(len(pieces) + 1), "".join(taken))
            case "cut":
                del pieces[at:]
            case "insert":
                pieces.insert(at, random.choice(words))
            case "replace":
                pieces[at : at + 1] = [random.choice(words)]
            case "swap" if places := [place for place, piece in enumerate(pieces) if alike(piece)]:
                at = random.choice(places)
                pieces[at] = random.choice(alike(pieces[at]))
    return "".join(pieces)


def drawn(make):
    """Hypothesis's own choices lean to the first of each list, and would leave most of the samples untried."""
    return st.randoms(use_true_random=True).map(make)
