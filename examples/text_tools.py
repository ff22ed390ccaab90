"""Two tools. Their schemas come from the signatures and docstrings."""

from collections import Counter

name = "text_tools"


def reverse_text(text: str) -> str:
    """Return the text with its characters in the opposite order."""
    return text[::-1]


def count_words(text: str, top: int = 3) -> dict:
    """Count the words of a text.

    Args:
        top: How many of the most frequent words to list.
    """
    words = text.casefold().split()
    return {"words": len(words), "most_frequent": dict(Counter(words).most_common(top))}


tools = [reverse_text, count_words]
