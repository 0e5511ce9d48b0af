import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toy_circuits import HEADER, circuit, ring, stadium, write
from tiltyard import BadInput
from tiltyard.envs.racing.tracks import read_circuit, read_tracks


def test_a_tum_file_gives_its_circuit_with_each_width_on_its_own_side(tmp_path):
    found = read_circuit(write(tmp_path / "Ring.csv", ring() * [1, 1, 0.8, 1.4]))
    assert (found.name, round(found.length)) == ("Ring", 628)
    left, right = (np.hypot(*side.T) for side in found.outline("edge"))
    np.testing.assert_allclose(left, 93, atol=0.02)
    np.testing.assert_allclose(right, 104, atol=0.02)


def test_an_f1tenth_file_is_scaled_up_to_the_car(tmp_path):
    header = "# x_m, y_m, w_tr_right_m, w_tr_left_m"
    found = read_circuit(write(tmp_path / "Ring_centerline.csv", ring(10, 1.1), header, ", "))
    assert (found.name, round(found.length)) == ("Ring, enlarged 10 times", 628)
    np.testing.assert_allclose(found.points["left_edge"], 11, atol=0.1)


def test_a_narrow_track_for_real_cars_keeps_its_size(tmp_path):
    assert round(read_circuit(write(tmp_path / "cones.csv", ring(50, 1.5))).length) == 314


def test_a_straight_may_be_given_by_its_ends(tmp_path):
    rows = stadium(600)
    sparse = read_circuit(write(tmp_path / "sparse.csv", rows[abs(rows[:, 0] - 300) > 299]))
    assert sparse.length == pytest.approx(circuit(rows).length, abs=0.1)
    assert np.ptp(sparse.points["y"]) == pytest.approx(50, abs=0.1)  # Its straights do not bow.


def test_a_few_missing_rows_do_no_harm_in_a_gentle_bend(tmp_path):
    found = read_circuit(write(tmp_path / "ring.csv", np.delete(ring(), [9, 10, 11], 0)))
    assert round(found.length) == 628


SAVED = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "a byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals and no #": lambda text: text.upper().replace("# ", ""),
    "a title and empty rows": lambda text: "My circuit,,,\n,,,\n" + text.replace("\n", "\n,,,\n"),
    "the first point again": lambda text: text + text.splitlines()[1],
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_circuit(tmp_path, way):
    clean = write(tmp_path / "clean.csv", stadium())
    (tmp_path / "saved.csv").write_bytes(SAVED[way](clean.read_text()).encode())
    assert (
        read_circuit(tmp_path / "saved.csv").points.tobytes()
        == read_circuit(clean).points.tobytes()
    )


def test_the_reference_follows_a_race_line_that_lies_beside_the_track(tmp_path):
    track = write(tmp_path / "Ring.csv", ring())
    on_the_centre = read_circuit(track).reference_lap_time
    write(tmp_path / "Ring.raceline.csv", ring(96)[:, :2], "# x_m,y_m")
    on_the_line = read_circuit(track).reference_lap_time
    assert on_the_line == pytest.approx(circuit(ring(96)).reference_lap_time)
    assert on_the_line / on_the_centre == pytest.approx(0.96**0.5, abs=1e-3)
    write(tmp_path / "Ring.raceline.csv", ring(150)[:, :2], "# x_m,y_m")
    with pytest.raises(BadInput, match=r"lies off the track of Ring\.csv"):
        read_circuit(track)


def changed(row, column, value):
    rows = ring()
    rows[row, column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "header", "cause"),
    [
        (ring(points=3), HEADER, "too few points: 3"),
        (changed(4, 3, -2), HEADER, "6, has a negative width: w_tr_left_m is -2"),
        (ring()[:, :2], "# x_m,y_m", "is a race line and not a track"),
        (changed(4, 0, np.nan), HEADER, "6, has 'nan' as x_m"),
        (ring()[:60], HEADER, "not a closed circuit"),
        (ring()[[*range(120), 0, 1, 2]], HEADER, "124, is where the line turns back"),
        (ring()[[0, 2, 1, *range(3, 120)]], HEADER, "4, is where the line turns back"),
        (changed(4, 0, 978), HEADER, "6, is where the line turns back"),
        (np.delete(ring(), range(9, 49), 0), HEADER, "10, is followed by a gap of 176 m"),
        (np.delete(ring(1000, points=1200), range(9, 69), 0), HEADER, "10, is followed by a gap"),
        (np.delete(stadium(600, 9)[::3], range(60, 154), 0), HEADER, "61, is followed by a gap"),
        (ring(100_000), HEADER, "m long"),
        (changed(4, 2, 900), HEADER, "905 m wide"),
        (ring(), "", "has no header"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, rows, header, cause):
    with pytest.raises(BadInput, match=cause):
        read_circuit(write(tmp_path / "bad.csv", rows, header))


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#NAME?"])
def test_a_spreadsheets_error_is_not_taken_for_a_comment(tmp_path, error):
    path = tmp_path / "track.csv"
    write(path, ring())
    path.write_text(f"{path.read_text()}\n# the end!\n{error},0,5,5\n")
    with pytest.raises(BadInput, match=r"has '#[A-Z].* as x_m"):
        read_circuit(path)


@pytest.mark.parametrize(
    ("track", "cause"),
    [
        ("barbicon", "Did you mean barbican"),
        ([], "1 to 1,000"),
        ("no/such.csv", "such.csv"),
        ("one.csv,two.csv", "in a list"),
        ("tracks/*.csv", "in a list"),
        (7, "7"),
    ],
)
def test_an_unknown_track_is_refused(track, cause):
    with pytest.raises(BadInput, match=cause):
        read_tracks(track)


@given(st.lists(st.tuples(st.integers(0, 119), st.integers(0, 3), st.floats()), max_size=4))
def test_any_numbers_give_a_finite_circuit_or_a_message(tmp_path_factory, damage):
    rows = ring()
    for row, column, value in damage:
        rows[row, column] = value
    try:
        found = read_circuit(write(tmp_path_factory.mktemp("tracks") / "any.csv", rows))
    except BadInput as error:
        assert "any.csv" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(found.points.view(np.float32)).all()
        assert 0 < found.reference_lap_time < np.inf
