import pytest

from scheduler.model.error_kind import MAX_WORDS, kind_of
from scheduler.model.outcome import describe


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("u42", "u7"),
        ("cus_9fA2", "cus_XfAbQwErTyUiOp"),
        ("507f1f77bcf86cd799439011", "deadbeefcafe"),
        ("123e4567-e89b-12d3-a456-426614174000", "abcdefab-cdef-4abc-abcd-abcdefabcdef"),
        ("0x7f91b47bd4e0", "0xFF"),
        ("10.0.0.1:443", "fe80::a:bc:de"),
        ("ab:cd:ef:aa:bb:cc", "00:1a:2b:3c:4d:5e"),
        ("ann.lee@example.com", "bob+x@mail.example.org"),
        ("2027-01-02T18:57:04.123+00:00", "2026-12-31 23:59:59"),
        ("Sat, 02 Jan 2027 18:57:04", "Thu Dec  3 09:00:00 2026"),
        ("-1.5", "1,000,000"),
        ("1, 2, 3", "4"),
    ],
)
def test_messages_that_differ_only_in_an_id_or_a_number_are_of_one_kind(one, other):
    for value in (one, other):
        assert kind_of(f"ValueError: no user {value} here") == "ValueError: no user * here"
        assert kind_of(f"KeyError: '{value}'") == "KeyError: '*'"


@pytest.mark.parametrize(
    "message",
    [
        "Http404",
        "Http500: no page",
        "It depends on a job, which failed: Http404",
        "ValueError: caused by S3Error",
        "KeyError: 'user_id'",
        "ValueError: May not be a bad facade",
        "ValueError: 用户不存在",
    ],
)
def test_classes_and_words_stay_in_the_kind(message):
    assert kind_of(message) == message


def test_long_messages_are_of_one_kind_wherever_they_were_cut():
    one, other = (describe(ValueError(f"row {n} " + "is wrong, " * 500)) for n in (1, 12345))
    assert kind_of(one) == kind_of(other)
    assert kind_of(one).endswith(" …")
    assert len(kind_of(one).split()) == MAX_WORDS + 1
