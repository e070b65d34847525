"""The oracle for Dyck-k: a Python list as the stack."""


def stack_after(string, alphabet, max_depth=None):
    """The places of the brackets that are still open, or None if the string is illegal."""
    stack = []
    for place, symbol in enumerate(string):
        if (index := alphabet.index(symbol)) % 2 == 0:
            stack.append(place)
        elif not stack or string[stack.pop()] != alphabet[index - 1]:
            return None
        if max_depth is not None and len(stack) > max_depth:
            return None
    return stack
