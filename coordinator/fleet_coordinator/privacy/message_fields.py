"""Visits every nested message and every string of a protobuf message, whatever its type."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import Message


def messages_in(message: Message) -> Iterator[Any]:
    """Yields `message`, and then every message nested in it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                yield from messages_in(inner)


def texts_in(message: Message) -> list[str]:
    texts = []

    def note(text: str, _field: str) -> str:
        texts.append(text)
        return text

    change_texts(message, note)
    return texts


def change_texts(message: Message, change: Callable[[str, str], str]) -> None:
    """Replaces each string in place by `change(string, field)`, where `field` is like "Cell.host". Map keys stay."""
    for inner in messages_in(message):
        for field, value in inner.ListFields():
            name = f"{inner.DESCRIPTOR.name}.{field.name}"
            if isinstance(value, str):
                setattr(inner, field.name, change(value, name))
            elif field.type == field.TYPE_STRING:
                value[:] = [change(text, name) for text in value]
            elif field.message_type and field.message_type.GetOptions().map_entry:
                value.update({key: change(text, name) for key, text in value.items() if isinstance(text, str)})
