from stepwell.models import Message, Transcript
from stepwell.models.wire.encoding import EncodedTurns


def counting_cache(**options):
    encoded = []

    def encode(turn, origin):
        encoded.append(turn.text)
        return f"{origin}{turn.text}".encode()

    return EncodedTurns(encode, **options), encoded


def test_each_turn_is_encoded_once():
    cache, encoded = counting_cache()
    turns = []
    for number in range(50):
        turns.append(Message.user(str(number)))
        cache.encode(Transcript(turns), "")
    assert encoded == [str(number) for number in range(50)]


def test_a_replaced_turn_is_never_mistaken_for_the_old_one():
    cache, _ = counting_cache(max_bytes=4000)
    for number in range(100):
        assert cache.encode([Message.user(str(number))], "") == [str(number).encode()]


def test_each_origin_has_its_own_bytes():
    cache, _ = counting_cache()
    turns = [Message.user("!")]
    assert cache.encode(turns, "a") + cache.encode(turns, "b") == [b"a!", b"b!"]


def test_turns_in_use_stay_and_the_rest_are_dropped():
    cache, encoded = counting_cache(max_bytes=10_000)
    kept, dropped = Message.user("kept"), Message.user("dropped")
    cache.encode([dropped], "")
    for number in range(100):
        cache.encode([kept, Message.user(str(number))], "")
    cache.encode([dropped], "")
    assert (encoded.count("kept"), encoded.count("dropped")) == (1, 2)
