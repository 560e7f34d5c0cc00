"""Tests that `read_log` gives the same record for any layout of signals over rows and files."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import sysid_sparse as sid
from support.log_files import U, Y, assert_record_matches, format_rows, mask_samples, write_log
from support.logged_runs import build_first_order_model
from sysid_sparse import read_log

START_TIME = pd.Timestamp("2025-03-14 23:50")


def drop_repeated_values(series):
    return series[series.diff() != 0]


def build_wide_table(u, y):
    return [pd.concat([u, y], axis=1).reset_index()]


def build_wide_table_with_blank_repeats(u, y):
    return build_wide_table(drop_repeated_values(u).reindex(u.index), y)


def build_time_value_pairs(u, y):
    return [pd.concat([drop_repeated_values(u).reset_index(), y.reset_index()], axis=1)]


def build_long_table(u, y):
    parts = [signal.rename("Value").reset_index().assign(TagName=signal.name) for signal in (u, y)]
    return [pd.concat(parts)[["TagName", "Timestamp", "Value"]]]


def build_long_table_by_exception(u, y):
    (table,) = build_long_table(drop_repeated_values(u), y)
    return [table.sort_values("Timestamp").assign(Quality=192)]


def build_table_per_tag(u, y):
    return [drop_repeated_values(u).reset_index(), y.reset_index()]


def build_table_per_period(u, y):
    (table,) = build_wide_table(u, y)
    return [table[len(u) // 3 :], table[: len(u) // 3]]


LAYOUT_BUILDERS = [
    build_wide_table,
    build_wide_table_with_blank_repeats,
    build_time_value_pairs,
    build_long_table,
    build_long_table_by_exception,
    build_table_per_tag,
    build_table_per_period,
]


@pytest.mark.parametrize("build_tables", LAYOUT_BUILDERS)
@pytest.mark.parametrize("seed", range(12))
def test_every_layout_gives_the_same_record(build_tables, seed, tmp_path):
    rng = np.random.default_rng(seed)
    sample_count = rng.integers(60, 400)
    dt = rng.choice([0.25, 1, 10, 60])
    times = pd.Index(
        START_TIME + pd.to_timedelta(dt * np.arange(sample_count), "s"), name="Timestamp"
    )
    levels = rng.permutation(900)[:sample_count] / 10
    u = np.repeat(levels, rng.integers(3, 25, sample_count))[:sample_count]
    y = rng.normal(50, 10, sample_count).round(3)
    tables = build_tables(pd.Series(u, times, name="valve"), pd.Series(y, times, name="temp"))
    paths = [tmp_path / f"{i}.csv" for i in range(len(tables))]
    separator, decimal = [",.", ";,", "\t."][seed % 3]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, sep=separator, decimal=decimal, index=False)

    record = read_log(paths, "valve", "temp")

    assert_record_matches(record, dt, u, y)
    assert record.began == START_TIME


def test_signals_with_offset_time_columns_are_aligned(tmp_path):
    text = "t_valve,valve,t_temp,temp\n" + "".join(
        f"{k},{U[k]},{k + 5},{Y[k]}\n" for k in range(40)
    )
    assert_record_matches(read_log(write_log(tmp_path, text), "valve", "temp"), 1, U[5:], Y[:-5])


def test_slower_output_is_interpolated_except_across_gap():
    output_times = np.delete(np.arange(0, 400, 4), range(50, 60))
    record = read_log(
        [
            pd.DataFrame({"time": np.arange(397), "valve": np.arange(397) % 7}),
            pd.DataFrame({"time": output_times, "temp": output_times / 2}),
        ],
        "valve",
        "temp",
    )
    assert_record_matches(
        record, 1, np.arange(397) % 7, mask_samples(np.arange(397) / 2, *range(197, 240))
    )


def test_slowly_sampled_segment_is_not_a_gap():
    times = np.r_[0:100, 100:400:60, 400:500]
    frame = pd.DataFrame({"time": times, "valve": (times >= 400).astype(float), "temp": times / 10})
    k = np.arange(500)
    assert_record_matches(read_log(frame, "valve", "temp"), 1, k >= 400, k / 10)


@pytest.mark.parametrize(
    "window",
    [
        {"start": 100, "stop": 300},
        {"start": "100 s", "stop": "5 min"},
        {"start": "2025-03-14 23:51:40", "stop": pd.Timestamp("2025-03-14 23:55")},
        {"start": "23:51:40", "stop": "23:55"},
    ],
)
def test_start_and_stop_select_time_window(window):
    times = pd.date_range(START_TIME, periods=40, freq="10s")
    record = read_log(pd.DataFrame({"valve": U, "temp": Y}, times), "valve", "temp", **window)
    assert_record_matches(record, 10, U[10:30], Y[10:30])
    assert record.began == times[10]
    assert record[5:].began == times[15]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"start": 900}, "No sample lies between"),
        ({"start": 5, "stop": 2}, "not before"),
        ({"start": "2025-03-14"}, "the log has none"),
        ({"stop": "soon"}, "Give a date"),
    ],
)
def test_invalid_time_window_raises(window, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_log(write_log(tmp_path, "time,u,y\n" + format_rows("{t},{u},{y}")), "u", "y", **window)


@pytest.mark.parametrize(
    ("labels", "states"),
    [(("OFF", "ON"), None), (("Closed", "Open"), None), (("Man", "Auto"), {"man": 0, "auto": 1})],
)
def test_digital_states_are_converted_to_zero_and_one(labels, states):
    frame = pd.DataFrame({"pump": np.take(labels, U > 50), "temp": Y})
    record = read_log(frame, "pump", "temp", states=states)
    assert_record_matches(record, 1, U > 50)
    assert f"{labels[1]} as 1" in " ".join(record.notes)


@pytest.mark.parametrize(("good", "bad"), [("Good", "Uncertain"), (192, 24), (0, 0x80000000)])
@pytest.mark.parametrize(
    "columns",
    [["valve", "temp", "Quality"], ["valve", "temp quality", "temp"], ["Quality", "temp", "valve"]],
    ids=str,
)
def test_quality_column_masks_only_the_associated_signal(good, bad, columns):
    quality = [bad if k in (20, 21) else good for k in range(40)]
    frame = pd.DataFrame({name: {"valve": U, "temp": Y}.get(name, quality) for name in columns})
    assert_record_matches(read_log(frame, "valve", "temp"), 1, U, mask_samples(Y, 20, 21))


@pytest.mark.parametrize("sentinel", [-32768, 32767, 65535])
def test_16_bit_integer_limits_become_nan(sentinel):
    frame = pd.DataFrame({"valve": U, "temp": np.where(np.arange(40) == 7, sentinel, Y)})
    assert_record_matches(read_log(frame, "valve", "temp"), 1, U, mask_samples(Y, 7))


@pytest.mark.parametrize("cells", ["950 1.05k 1.2k", "900m 950m 1.05"])
def test_mixed_si_prefixes_raise(cells):
    with pytest.raises(ValueError, match="different units"):
        read_log(pd.DataFrame({"u": [1, 2, 3], "y": cells.split()}), "u", "y")


@pytest.mark.parametrize("rate", [16, 32, 120, 1000])
def test_seconds_since_midnight_are_not_read_as_serial_days(rate):
    frame = pd.DataFrame({"time": 36_000 + np.arange(40) / rate, "valve": U, "temp": Y})
    assert read_log(frame, "valve", "temp").dt == pytest.approx(1 / rate)


def test_ramp_signal_is_not_detected_as_time(tmp_path):
    text = "Sample time: 10 ms\nsetpoint,valve,temp\n" + format_rows("{t},{u},{y}")
    assert_record_matches(read_log(write_log(tmp_path, text), "valve", "temp"), 0.01)


def test_gap_in_utc_log_on_daylight_saving_date_is_preserved():
    times = pd.date_range("2025-03-30", periods=46, freq="10min").delete(range(6, 12))
    frame = pd.DataFrame({"time (UTC)": times.astype(str), "valve": U, "temp": Y})
    expected = (np.insert(values, 6, [np.nan] * 6) for values in (U, Y))
    assert_record_matches(read_log(frame, "valve", "temp"), 600, *expected)


def test_gbk_text_requires_encoding_argument(tmp_path):
    path = write_log(tmp_path, ("时间,阀门,温度\n" + format_rows("{t},{u},{y}")).encode("gbk"))
    with pytest.raises(sid.FileError, match="encoding="):
        read_log(path, 1, 2)
    assert_record_matches(read_log(path, "阀门", "温度", encoding="gbk"))


def test_labview_segments_are_concatenated(tmp_path):
    file_header = "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n"
    segment_header = (
        "\t\nChannels\t2\t\nY_Unit_Label\tVolts\tdegC\nDelta_X\t1.000000\t1.000000\n"
        "***End_of_Header***\t\t\nX_Value\tDev0/Ai0\tDev0/Ai1\tComment\n"
    )
    lines = format_rows("{t}\t{u}\t{y}").splitlines(keepends=True)
    text = file_header + "".join(
        segment_header + "".join(lines[k : k + 5]) for k in range(0, 40, 5)
    )
    record = read_log(write_log(tmp_path, text, "log.lvm"), "Dev0/Ai0", "Dev0/Ai1")
    assert_record_matches(record)
    assert record.units == {"Dev0/Ai0": "Volts", "Dev0/Ai1": "degC"}


def test_twincat_scope_export_is_read(tmp_path):
    text = (
        "Name;Scope\nFile;C:\\scope.csv\nStarttime of export;133864704000000000;Friday\n\n"
        "Name;drive;Name;speed\nPort;851;Port;851\nSampleTime[ms];2;SampleTime[ms];2\n\n"
        + format_rows("{t};{u};{t};{y}", 2 * np.arange(40))
        + "EOF\n"
    )
    record = read_log(write_log(tmp_path, text), "drive", "speed")
    assert_record_matches(record, 0.002)
    assert record.began == pd.Timestamp("2025-03-15", tz="UTC")


def test_simulink_structure_with_time_is_read(tmp_path):
    axes = np.array([(U, "drive"), (Y, "<speed>")], [("values", object), ("label", object)])
    savemat(tmp_path / "scope.mat", {"ScopeData": {"time": np.arange(40) / 2, "signals": axes}})
    assert_record_matches(read_log(tmp_path / "scope.mat", "drive", "speed"))


def test_matlab_version_7_3_is_read(tmp_path):
    import h5py

    with h5py.File(path := tmp_path / "log.mat", "w", userblock_size=512) as file:
        for name, values in {"t": np.arange(40) / 2, "u": U, "y": Y}.items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_record_matches(read_log(path, "u", "y"))


def test_resampling_preserves_piecewise_constant_input():
    u = np.repeat([1.0, 5.0], 200)
    record = sid.Record(u, np.cumsum(u)).resample(factor=10)
    np.testing.assert_array_equal(record.u[:, 0], u[::10])


def test_free_run_continues_through_isolated_missing_inputs():
    model = build_first_order_model(0.5)
    u = np.repeat(U / 50, 10)
    y = model.simulate(u)
    record = sid.Record(mask_samples(u, *range(15, 400, 10)), y)
    free_run = sid.validate(model, record, 5).free_run
    assert free_run.samples[0] == 395
    assert free_run.rmse[0] < 1e-9
    np.testing.assert_allclose(model.predict(record, 8)[20:], y[20:])


def test_smooth_minimum_is_not_reported_as_saturation():
    temp = np.round(21 + (np.arange(600) - 200) ** 2 / 1e5, 2)
    assert sid.inspect(sid.Record(np.arange(600) // 50 % 2, temp)).problems == []


def test_daily_files_with_ambiguous_dates_require_dayfirst(tmp_path):
    days = [pd.date_range(f"2025-03-{day}", periods=24, freq="h") for day in (11, 12, 13)]
    logs = [
        pd.DataFrame({"time": times.strftime("%m/%d/%Y %H:%M"), "u": 1, "y": times.hour})
        for times in days
    ]
    with pytest.raises(sid.DataError, match="dayfirst"):
        read_log(logs, "u", "y")
    assert_record_matches(
        read_log(logs, "u", "y", dayfirst=False), 3600, [1] * 72, np.arange(72) % 24
    )


def test_input_logged_only_during_ramps_is_reconstructed():
    times = pd.Index(np.arange(1000), name="time")
    u = pd.Series(np.interp(times, [199, 259, 599, 659], [0, 60, 60, 0]), times, name="valve")
    y = pd.Series(times / 10, times, name="temp")
    for build_tables in (build_table_per_tag, build_wide_table_with_blank_repeats):
        assert_record_matches(read_log(build_tables(u, y), "valve", "temp"), 1, u, y)


def test_sparse_laboratory_output_is_not_interpolated():
    y = np.where(np.arange(400) % 20, np.nan, np.repeat(Y, 10))
    frame = pd.DataFrame({"time": np.arange(400), "u": np.repeat(U, 10), "y": y})
    assert_record_matches(read_log(frame, "u", "y"), 1, frame.u, y)


def test_ambiguous_dot_requires_decimal_argument(tmp_path):
    path = write_log(tmp_path, "u;y\n1;998\n2;999\n3;1.000\n4;1.001\n")
    with pytest.raises(sid.DataError, match="thousands"):
        read_log(path, "u", "y")
    assert read_log(path, "u", "y", decimal=",").y[-1, 0] == 1001


@pytest.mark.parametrize(
    ("header", "times", "options", "dt"),
    [
        ("Time (100ms)", np.arange(3000), {}, 0.1),
        ("Time (min:sec)", [f"{k // 60}:{k % 60:02}" for k in range(3000)], {}, 1),
        ("Date", pd.date_range("2015", periods=3000).strftime("%Y%m%d").astype(int), {}, 86_400),
        ("time", np.arange(3000) // 10, {}, 0.1),
        ("time", [float(f"{t:.5g}") for t in 90 + 0.005 * np.arange(3000)], {}, 0.005),
        (
            "time",
            pd.date_range("23:40", periods=3000, freq="s").strftime("%H%M%S").astype(int),
            {"time_format": "%H%M%S"},
            1,
        ),
    ],
)
def test_abbreviated_or_rounded_times_give_correct_sample_time(header, times, options, dt):
    u = np.arange(3000) // 333
    frame = pd.DataFrame({header: times, "u": u, "y": -u})
    assert_record_matches(read_log(frame, "u", "y", **options), dt, u, -u)


def test_simulink_solver_step_does_not_rescale_tout(tmp_path):
    savemat(tmp_path / "a.mat", {"tout": np.arange(40) / 10, "u": U, "y": Y, "Ts": 1e-4})
    assert_record_matches(read_log(tmp_path / "a.mat", "u", "y"), 0.1)


@pytest.mark.parametrize(
    ("header", "good", "last", "is_flagged"),
    [
        ("Statusword", 0xF7, 0x37, False),
        ("Air quality", 219, 120, False),
        ("Quality", "Good", "Comm Failure", True),
        ("Validity", 1, 0, True),
        ("Questionable", False, True, True),
    ],
)
def test_quality_columns_are_distinguished_from_signals(header, good, last, is_flagged):
    frame = pd.DataFrame({"u": U, "y": Y, header: [good] * 39 + [last]})
    expected_y = mask_samples(Y, 39) if is_flagged else Y
    assert_record_matches(read_log(frame, "u", "y"), 1, U, expected_y)


def test_start_time_of_day_resolves_to_next_day_in_overnight_log():
    times = pd.date_range("2025-03-14 14:00", periods=40, freq="30min")
    record = read_log(pd.DataFrame({"u": U, "y": Y}, times), "u", "y", start="08:00")
    assert record.began == pd.Timestamp("2025-03-15 08:00")


def test_gap_between_labview_segments_inserts_nan(tmp_path):
    text = "LabVIEW Measurement\t\n***End_of_Header***\t\n"
    lines = format_rows("\t{u}\t{y}").splitlines(keepends=True)
    for k, time in ((0, "10:00:00"), (10, "10:00:05"), (20, "11:00:00")):
        text += f"Channels\t2\nDate\t2025/03/14\nTime\t{time}\nDelta_X\t0.5\t0.5\nX_Value\tu\ty\n"
        text += "".join(lines[k : k + 10])
    expected = (np.insert(values[:30], 20, np.nan) for values in (U, Y))
    assert_record_matches(read_log(write_log(tmp_path, text, "a.lvm"), "u", "y"), 0.5, *expected)
