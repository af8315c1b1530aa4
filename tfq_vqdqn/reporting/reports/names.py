"""Short names for tasks, variants and axes. A name is shortened only as far as it stays distinct."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

# "module:", "namespace/" and "function.<locals>." before the name of an environment, a wrapper or a factory.
_ORIGIN = re.compile(r"(?<![^ =,\[])(?:[A-Za-z_][\w.]*:(?=[A-Za-z_<])(?:\w+\.<locals>\.)*|vqdqn/)")


def short_keys(keys: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Each dotted key's last part, as "learning rate" for "agent.learning_rate", unless that is `taken`."""
    return _shortened(keys, lambda key: key.rpartition(".")[2].replace("_", " "), taken)


def short_names(names: Iterable[str], keys: Iterable[str] = ()) -> dict[str, str]:
    """Each name with these axes' keys shortened, and without modules, as "Hallway" for "__main__:Hallway"."""
    replacements = short_keys(keys)

    def shorten(name: str) -> str:
        name = re.sub(r"(?<![^ ])[\w.]+(?==)", lambda key: replacements.get(key[0], key[0]), name)
        return _ORIGIN.sub("", name)

    return _shortened(names, shorten)


def _shortened(names: Iterable[str], shorten: Callable[[str], str], taken: Iterable[str] = ()) -> dict[str, str]:
    short = {name: shorten(name) for name in names}
    uses = Counter([*short.values(), *taken])
    return {name: text if uses[text] == 1 else name for name, text in short.items()}
