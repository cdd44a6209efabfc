import markdown


def build():
    notes = "\n\n".join(f"## Shift {n}\n\nAll pumps ran *as planned*.\n\n{'-' * 18} signed off" for n in range(5))
    return lambda: len(markdown.markdown(notes))
