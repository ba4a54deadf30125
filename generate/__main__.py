"""Each file's text, by its path."""

from generate import ROOT, charts, reference, schemas, sinks


def files() -> dict[str, str]:
    return reference.files() | schemas.files() | charts.files() | sinks.files()


if __name__ == "__main__":
    for path, text in files().items():
        (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / path).write_text(text)
