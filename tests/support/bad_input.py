ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def edited(manifest, path, value):
    """A copy with the field at a path such as `spec.groups.0.name` set."""
    step, _, rest = path.partition(".")
    copy = manifest.copy()
    key = int(step) if isinstance(copy, list) else step
    copy[key] = (
        edited(copy[key] if isinstance(copy, list) else copy.get(key, {}), rest, value) if rest else value
    )
    return copy
