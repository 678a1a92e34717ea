"""Every benchmark prints its figures as Markdown tables."""


def print_header(*names):
    print("\n|", " | ".join(names), "|\n" + "|---" * len(names) + "|", flush=True)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def thousands(speed):
    return f"{speed / 1000:,.{int(speed < 9950)}f}"
