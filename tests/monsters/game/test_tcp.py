"""The token, the address, and the placing of batches in attached games."""

import pickle
import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.running import ROOT
from tiltyard import BadInput
from tiltyard.monsters.game.protocol import CLOSE, pack_ints
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.game.tcp.handshake import TOKEN_VARIABLE, Token, proof
from tiltyard.monsters.game.tcp.listener import Address, Ticket
from tiltyard.monsters.game.tcp.placement import MOVED, REST, Batch, Host, Placement


def test_the_token_is_made_once_and_kept_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    token = Token.find()
    (file,) = (tmp_path / "tiltyard").iterdir()
    assert (file.name, file.stat().st_mode & 0o777) == ("game-token", 0o600)
    for encoding in ("ascii", "utf-8-sig", "utf-16"):
        file.write_bytes(f"{token.secret.decode()} \r\n".encode(encoding))
        assert Token.find() == token
    assert token.secret.decode() not in repr(token)
    monkeypatch.setenv(TOKEN_VARIABLE, "hunter2")
    with pytest.raises(BadInput, match=f"in {TOKEN_VARIABLE} should be 16 to"):
        Token.find()


def test_the_manuals_proof_is_right():
    (shown,) = re.findall("[0-9a-f]{64}", (ROOT / "docs/game-protocol.md").read_text())
    assert proof(b"0123456789abcdef", b"game", b"\1" * 32, b"\2" * 32).hex() == shown


def test_an_address_is_read_or_refused():
    for written in ("127.0.0.1:7000", "0.0.0.0:1", "[::1]:65535", "build-7.lan:80"):
        assert str(Address.read(written)) == written
    assert Address.read(7000) == ("127.0.0.1", 7000)
    for written in (0, 65536, True, 70.5, "", ":7000", "host", "tcp://host:1", [7000]):
        with pytest.raises(BadInput, match="should be a port"):
            GameSource.find(None, None, None, written)
    with pytest.raises(BadInput, match="Give one game"):
        GameSource.find(None, "sh", None, 7000)


def test_another_node_is_led_to_the_listener_unless_that_is_on_loopback():
    ticket = pickle.loads(pickle.dumps(Ticket(Address("0.0.0.0", 7000), "head", b"secret")))
    assert ticket.address == ("head", 7000)
    with pytest.raises(BadInput, match=r"give env\.kwargs\.listen=0\.0\.0\.0:7000"):
        _ = Ticket(Address("127.0.0.1", 7000), "head", b"secret").address


@given(st.lists(st.tuples(st.sampled_from("AADBBBRRPC"), st.integers(0, 11)), min_size=20))
def test_no_game_is_overfilled_no_room_is_wasted_and_only_resting_fights_move(events):
    placement, batches = Placement(lambda _: None), {}

    def attach(most):
        held = {}

        def receive(message):
            number, kind = struct.unpack("<2i", message)
            held[number] = 0 if kind == CLOSE else batches[number].count
            assert sum(held.values()) <= most

        placement.attach(Host("", most, receive, lambda: None))

    def add(count):
        def receive(message):
            assert message != MOVED or batch.is_resting

        batch = Batch(count, receive)
        batches[batch.number] = batch
        placement.add(batch)

    for kind, number in events:
        placed = [batch for batch in batches.values() if batch.host]
        if kind == "A":
            attach(3 + number % 3)
        elif kind == "B":
            add(1 + number % 3)
        elif placed:
            batch = placed[number % len(placed)]
            if kind == "D":
                placement.detach(batch.host)
            elif kind == "C":
                placement.remove(batch)
            else:
                placement.request(batch, REST if kind == "R" else pack_ints(4))
        for host in placement.hosts:
            room = host.most_fights - host.load(resting=False)
            assert host.load() <= host.most_fights
            assert all(batch.count > room for batch in placement.waiting)
