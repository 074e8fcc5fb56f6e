from tests.api_reference import PAGE, reference


def test_the_api_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run python -m tests.api_reference"
