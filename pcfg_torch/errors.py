"""Errors that are the user's to fix; the command line prints them without a traceback."""


class InputError(ValueError):
    """Bad input. The message gives the cause and the remedy, after the file and line where they are known."""

    def __init__(self, message: str, file: object = None, line: int | None = None) -> None:
        place = [] if file is None else [str(file)]
        if line is not None:
            place.append(f"line {line}")
        super().__init__(f"{', '.join(place)}: {message}" if place else message)
        self.reason = message
        self.file = None if file is None else str(file)
        self.line = line
