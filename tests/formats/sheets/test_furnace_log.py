from datetime import datetime, timedelta

import numpy as np
import pytest
import xlsxwriter

from microlake.errors import BadFileError
from microlake.formats.sheets.furnace_log import read_furnace_log

TIME_S = [0, 30, 60, 90]
TEMPERATURE_C = [1430.5, 1440, 1450, 1450]
EXPORTS = {
    "plain": "time,temperature\n0,1430.5\n30,1440\n60,1450\n90,1450",
    "german": "Ofen 3\nDatum;05.03.2024\n\nZeit [min];Sollwert [°C];Istwert [°C]\n"
    "0;1500;1430,5\n0,5;1500;1440\n1;1500;1450\n1,5;1500;1450\n",
    "units row": "Start time\t14:00:00\nOperator\tAB\nTime\tSV\tPV\tOutput\ns\tK\tK\t%\n"
    "0\t1800\t1703.65\t5\n30\t1800\t1713.15\t5\n60\t1800\t1723.15\t5\n90\t1800\t1723.15\t5",
    "symbols": "t/s,T/°C,Rate (°C/min)\n0,1430.5,20\n30,1440,20\n60,1450,0\n90,1450,0",
    "elapsed": "Elapsed,T_set,Temp.\n00:00:00,1,1430.5\n00:00:30,1,1440\n00:01:00,1,1450\n"
    "00:01:30,1,1450\nAverage,1,1442.6",
    "minutes and seconds": "Time,TC1\n00:00.0,1430.5\n00:30.0,1440\n01:00.0,1450\n01:30.0,1450",
    "units in cells": "Time,Temperature\n0 min,1430.5 °C\n0.5 min,1440 °C\n1 min,1450 °C\n"
    "1.5 min,1450 °C",
    "gaps": "Time (s),Temp\n,1400\n0,1430.5\n\n30,1440\nTime (s),Temp\n60,1450\n90,1450",
    "newest first": "time_s,temperature_c\n90,1450\n60,1450\n30,1440\n0,1430.5",
    "two thermocouples": "Time (ms),Furnace (°C),Sample (°C),Cooling water (°C)\n0,1460,1430.5,20\n"
    "30000,1470,1440,20\n60000,1480,1450,20\n90000,1480,1450,20",
    "segment time": "Segment time (s),Run time (s),Temp\n0,0,1430.5\n30,30,1440\n0,60,1450\n"
    "30,90,1450",
}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "log").write_bytes(text.encode(encoding))
        return read_furnace_log(tmp_path / "log", "run1.csv")

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252", "utf-16"])
@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_the_same_log(export, encoding, read_text):
    log = read_text(EXPORTS[export], encoding)
    assert log.time_s == pytest.approx(TIME_S)
    assert log.temperature_c == pytest.approx(TEMPERATURE_C)
    assert (log.frame, log.is_time_of_day) == (None, False)
    assert bool(log.notes) == (export == "plain")


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%H:%M:%S"]
)
def test_date_times_continue_past_midnight(pattern, read_text):
    timestamps = [datetime(2024, 3, 5, 23, 59) + timedelta(seconds=time_s) for time_s in TIME_S]
    log = read_text(
        "Timestamp,Temp\n" + "".join(f"{timestamp:{pattern}},1450\n" for timestamp in timestamps)
    )
    assert log.is_time_of_day
    assert log.time_s - 86_340 == pytest.approx(TIME_S)


def test_serial_dates_are_read_as_days(read_text):
    rows = "".join(f"{45_356.5 + time_s / 86_400:.8f},1450\n" for time_s in TIME_S)
    log = read_text(f"Timestamp,Temp\n{rows}")
    assert log.time_s - 43_200 == pytest.approx(TIME_S, abs=0.01)


def test_repeated_times_are_interpolated(read_text):
    rows = "".join(f"05.03.2024;14:0{index // 2};1450\n" for index in range(5))
    log = read_text(f"Date;Time (hh:mm);Temp\n{rows}")
    assert np.diff(log.time_s) == pytest.approx([30] * 4)


def test_workbook_with_date_cells_and_frames(tmp_path):
    with xlsxwriter.Workbook(
        tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}
    ) as workbook:
        workbook.add_worksheet("Info").write_row(0, 0, ["Operator", "AB"])
        sheet = workbook.add_worksheet("Data")
        sheet.write_row(1, 1, ["Date/Time", "Frame No.", "Temperature [K]"])
        for row, (time_s, value_c) in enumerate(zip(TIME_S, TEMPERATURE_C, strict=True)):
            timestamp = datetime(2024, 3, 5, 23, 59) + timedelta(seconds=time_s)
            sheet.write_row(row + 2, 1, [timestamp, 10 * row, value_c + 273.15])
    log = read_furnace_log(tmp_path / "a.xlsx", "a.xlsx")
    assert log.time_s - log.time_s[0] == pytest.approx(TIME_S, abs=1e-3)
    assert log.temperature_c == pytest.approx(TEMPERATURE_C)
    assert log.frame.tolist() == [0, 10, 20, 30]


def test_sensor_faults_are_missing_values(read_text):
    log = read_text("Time (s),Temp\n0,1450\n1,OVER\n2,9999\n3,#DIV/0!\n4,1451")
    assert np.isnan(log.temperature_c).tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no time column"),
        ("0,1430\n5,1440", "no time column"),
        ("Time (s),Temp\n0,1430", "fewer than two different times"),
        ("Time (s),Set point (°C)\n0,1430\n5,1440", r"no measured temperature.*Set point"),
        ("Time (s),TC1,TC2\n0,1430,1400\n5,1440,1400", r"several measured .*\(TC1, TC2\)"),
        ("Time (s),Temp\n0,1430\n5,1440\n0,1430\n9,1440", "row 4: .* earlier than the row before"),
        ("Time (s);Temp\n0;1.430\n5;1.440", "row 2: .* could mean 1.43 or 1430"),
        ("Time (s),Temp\n0,1430,5\n5,1440,5", "row 2 has more cells than the header"),
        ("Time,Temp\n0:00:01,1430\n0h02,1440", "row 3: .* not a time"),
    ],
)
def test_ambiguous_logs_name_the_cause(text, expected, read_text):
    with pytest.raises(BadFileError, match=f"run1.csv.*{expected}"):
        read_text(text)
