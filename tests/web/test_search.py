import pytest

from scheduler import InvalidArguments
from scheduler.web.search import MAX_LENGTH, describe

ID = "0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (" u42 ", 'the key "u42"'),
        ("'a=1'", 'the key "a=1"'),
        (ID, f'the id "{ID}"'),
        ("user_id='u42'", 'the argument user_id = "u42"'),
        ("n = '7'", 'the argument n = "7"'),
        (f"user=ObjectId('{ID}')", f"the argument user = ObjectId({ID})"),
        ("url=/x?a=1&b=2", 'the argument url = "/x?a=1&b=2"'),
        ('a="x b=2"  c=[1, 2]', 'the arguments a = "x b=2" and c = [1, 2]'),
        ("city=New York, n=7", 'the arguments city = "New York" and n = 7'),
        ("a=O'Brien and b=d'Arc", '''the arguments a = "O'Brien" and b = "d'Arc"'''),
    ],
)
def test_a_search_says_what_it_looks_for(text, meaning):
    assert describe(text) == meaning


@pytest.mark.parametrize("text", ["{oops", "x" * (MAX_LENGTH + 1)], ids=["json", "long"])
def test_a_search_that_cannot_be_read_is_refused(text):
    with pytest.raises(InvalidArguments, match="search"):
        describe(text)
