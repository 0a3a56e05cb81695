"""The `name = value` syntax that droverd, pgpool-II and PostgreSQL share."""

from collections.abc import Mapping

Settings = Mapping[str, object]


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        return str(value)
    return f"'{value}'"


def format_settings(settings: Settings) -> str:
    """One line for each setting whose value is not None. Text is quoted but not escaped.

    A mapping becomes a section at the end, such as [databases], whose entries are left as they are.
    """
    lines: list[str] = []
    sections: list[str] = []
    for name, value in settings.items():
        if isinstance(value, Mapping):
            sections += [f"[{name}]", *(f"{key} = {entry}" for key, entry in value.items())]
        elif value is not None:
            lines.append(f"{name} = {_format_value(value)}")
    return "".join(f"{line}\n" for line in lines + sections)
