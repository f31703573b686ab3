"""`track`, on scenes whose true tracks and counts are known."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from blob_detector import blob_detector  # noqa: F401
from conftest import read_contents, read_recipe
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli

pytestmark = pytest.mark.usefixtures("in_empty_directory", "blob_detector")
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
NATIVE = ("--size", "native")


def write_detections(frames, name="boxes.txt"):
    """Each frame is a list of left, top, width, height and score."""
    rows = [(number, -1, *box, -1, -1, -1) for number, boxes in enumerate(frames, 1) for box in boxes]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return name


def write_frames(frames, directory="frames", backgrounds=None):
    """Each frame is a list of left, top and color, of squares of 24 pixels."""
    Path(directory).mkdir(parents=True)
    for index, squares in enumerate(frames):
        image = np.zeros((160, 320, 3), np.uint8) if backgrounds is None else backgrounds[index].copy()
        for left, top, color in squares:
            image[top : top + 24, left : left + 24] = color
        Image.fromarray(image).save(f"{directory}/{index}.png", compress_level=1)
    return directory


def list_ids(tracks):
    return [[entry["track_id"] for entry in objects] for objects in tracks.frames]


@pytest.mark.parametrize("seed", range(20))
def test_noisy_objects_keep_their_ids_through_gaps_and_crossings(seed):
    rng = np.random.default_rng(seed)
    starts, speeds = (
        rng.uniform(0, 100, (5, 2)) + np.outer(range(5), [0, 150]),
        rng.uniform(-1, 1, (5, 2)) * [9, 1],
    )
    gaps = rng.integers(12, 30, 5)
    frames = [
        [
            (*(500 + starts[id] + time * speeds[id] + rng.normal(0, 0.7, 2)), 40 + id, 60, 0.9)
            for id in rng.permutation(5)
            if not gaps[id] <= time < gaps[id] + 8
        ]
        for time in range(50)
    ]
    frames[20].append((0, 0, 30, 30, 0.9))  # a false detection
    tracks = cnncli.track(write_detections(frames), every=int(rng.choice([1, 2, 3])))
    pairs = {
        (round(entry["box"][2] - entry["box"][0]), entry["track_id"])
        for objects in tracks.frames
        for entry in objects
    }
    assert tracks.counts == {"object": 5}
    assert len(pairs) == len(dict(pairs)) == 5


def test_objects_that_pass_each_other_keep_their_ids():
    frames = [[(10 * time, 50, 40, 60, 0.9), (400 - 10 * time, 52, 40, 60, 0.8)] for time in range(41)]
    assert list_ids(cnncli.track(write_detections(frames)))[::40] == [[1, 2], [1, 2]]


def test_weak_boxes_continue_a_track_but_start_none():
    frames = [
        [(3 * time, 50, 40, 60, 0.2 if 10 < time < 80 else 0.9), (0, 300, 40, 60, 0.2)] for time in range(100)
    ]
    assert list_ids(cnncli.track(write_detections(frames))) == [[1]] * 100


def test_lines_count_each_direction_once_and_only_within_their_ends():
    jitter = [-40, -30, -20, -10, -3, 3, -3, 3, -3, 3, -3, 3, 10, 20, 30, 40]
    frames = [
        [(80, 180 + y, 40, 40, 0.9), (280, 180 - y, 40, 40, 0.9), (380, 180 - y, 40, 40, 0.9)] for y in jitter
    ]
    lines = [(0, 200, 350, 200), (350, 200, 200, 200), (0, 900, 500, 900)]
    tracks = cnncli.track(write_detections(frames), line=lines, zone=(0, 0, 500, 0, 500, 180, 0, 180))
    # Looking to the right along a line, its left is up on the screen.
    assert tracks.lines == [
        {"forward": 1, "backward": 1},
        {"forward": 1, "backward": 0},
        {"forward": 0, "backward": 0},
    ]
    assert tracks.zones == [{"inside": 2, "total": 3}]


def test_mot_output_and_last_json_line(cnn):
    write_detections([[(10.5, 20, 30, 40, 0.9)], [], [(12.5, 20, 30, 40, 0.8)], [(13.5, 20, 30, 40, 0.9)]])
    expected = (
        "1,1,10.5,20,30,40,0.9,-1,-1,-1\n3,1,12.5,20,30,40,0.8,-1,-1,-1\n4,1,13.5,20,30,40,0.9,-1,-1,-1\n"
    )
    assert cnn("track", "boxes.txt", "--format", "mot").text == expected
    assert cnn("track", "--format", "mot", stdin=Path("boxes.txt").read_bytes()).text == expected
    result = cnn("track", "boxes.txt", "--format", "mot", "-o", "tracks.txt", "--json", "--line", "0,0,0,9")
    assert Path("tracks.txt").read_text() == expected
    last = json.loads(result.text.splitlines()[-1])
    assert (last["counts"], last["lines"]) == ({"object": 1}, [{"forward": 0, "backward": 0}])
    assert "tracked 1 object\n" in result.stderr


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + text + "\n",
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
)
def test_detection_files_as_people_save_them(convert):
    name = write_detections([[(10.5 + time, 20.25, 30, 40, 0.9)] for time in range(4)])
    Path("saved.txt").write_text(convert(Path(name).read_text()), "utf-8")
    assert cnncli.track("saved.txt") == cnncli.track(name)


def test_one_object_has_one_box_and_one_class_by_vote():
    """The bus starts as a truck, and is offered as a car throughout."""
    colors = [(150, 0, 255)] * 4 + [(150, 255, 0)] * 12
    frames = [[(10 + 6 * time, 40, color), (200, 100, RED)] for time, color in enumerate(colors)]
    tracks = cnncli.track(write_frames(frames), size="native")
    assert tracks.counts == {"bus": 1, "car": 1}
    assert {tuple(sorted(entry["label"] for entry in objects)) for objects in tracks.frames} == {
        ("bus", "car")
    }
    assert cnncli.track("frames", size="native", classes="car,truck").counts == {"car": 1}


def test_ids_survive_a_shaking_camera():
    rng = np.random.default_rng(0)
    scene = cv2.resize(
        rng.integers(0, 90, (30, 60, 3), np.uint8), (600, 300), interpolation=cv2.INTER_CUBIC
    ).clip(0, 95)
    shifts = [0, 0, 0, 0, 30, 0, 28, 2, 30, 0]
    frames = [[(left - shift, 60, RED) for left in (100, 130, 160)] for shift in shifts]
    tracks = cnncli.track(
        write_frames(frames, backgrounds=[scene[:160, shift : shift + 320] for shift in shifts]),
        size="native",
    )
    orders = {
        tuple(entry["track_id"] for entry in sorted(objects, key=lambda entry: entry["box"]))
        for objects in tracks.frames
    }
    assert len(orders) == 1
    assert tracks.counts == {"car": 3}


def test_distance_is_smoothed_and_save_has_the_detectors_own_boxes(cnn):
    write_frames([[(100, 60, RED), (200, 60, (150, 0, 0))]] * 8)
    Path("metres").mkdir()
    for index in range(8):
        np.save(f"metres/{index}.npy", np.full((160, 320), 10 + index % 2 * 2, np.float32))
    detect = ["detect", "frames", *NATIVE, "--depth", "metres", "--depth-unit", "m"]
    lines = cnn(*detect, "--save", "saved/", "then", "track", "--json").text.splitlines()
    distances = [json.loads(line)["objects"][0]["distance"] for line in lines[:-1]]
    assert distances[0] == 10
    assert 0 < abs(np.diff(distances)).max() < 0.3
    cnn(*detect, "-o", "own/")
    for index in range(8):
        np.testing.assert_array_equal(Image.open(f"saved/{index}.png"), Image.open(f"own/{index}.png"))


def test_resumed_and_sharded_runs_give_the_same_ids(cnn, refused):
    for name in "abcd":
        write_frames(
            [[(10 + 5 * time, 40, RED)] + [(200, 100, BLUE)] * (time > 1) for time in range(6)],
            f"clips/{name}",
        )
    command = ["track", "clips", *NATIVE, "--format", "csv"]
    rows = cnn(*command, "-o", "out/").text
    written = read_contents("out")
    Path("out/b/4.png").unlink()
    assert cnn(*command, "-o", "out/", "--resume").text == rows
    assert read_contents("out") == written
    shard_rows = [
        row for shard in ("0/2", "1/2") for row in cnn(*command, "--shard", shard).text.splitlines()[1:]
    ]
    assert sorted(shard_rows) == sorted(rows.splitlines()[1:])
    shutil.copy("clips/a/5.png", "clips/a/0.png")  # which changes the ids in the later frames
    assert "out" in refused(*command, "-o", "out/", "--resume", status=2)


def test_files_with_pages_are_sequences_of_their_own():
    pages = [Image.open(path) for path in sorted(Path(write_frames([[(9, 9, RED)]] * 3)).iterdir())]
    for name in ("a.tif", "b.tif"):
        pages[0].save(name, save_all=True, append_images=pages[1:])
    lines = cnncli.run("track", ["a.tif", "b.tif"], size="native")
    assert [line.get("counts") for line in lines] == [None, None, None, {"car": 1}] * 2


def test_scores_of_a_file_may_have_any_scale():
    name = write_detections([[(0, 0, 9, 9, 85), (50, 0, 9, 9, 40)]] * 3)
    assert [cnncli.track(name, min_score=score).counts["object"] for score in (None, 30)] == [1, 2]


def test_a_failed_frame_does_not_restart_the_ids(cnn):
    write_frames([[(10 + 5 * time, 40, RED)] for time in range(8)])
    Path("frames/4.png").write_bytes(Path("frames/4.png").read_bytes()[:99])
    rows = cnn("track", "frames", *NATIVE, status=1).text.splitlines()
    assert [row.split("\t")[-1] for row in rows] == ["1"] * 7


def test_counting_traffic_recipe(cnn, ffmpeg):
    write_frames(
        [
            [(60, 5 + 8 * time, RED), (200, 130 - 8 * time, BLUE), (130, 5 + 8 * time, GREEN)]
            for time in range(16)
        ]
    )
    ffmpeg("-i", "frames/%d.png", "-crf", 5, "-pix_fmt", "yuv444p", "traffic.mp4")
    result = cnn(*read_recipe("counting.md", "traffic.mp4")[0], *NATIVE)
    assert "tracked 2 objects" in result.stderr
    assert "line 1: 1 forward, 1 backward" in result.stderr
    assert cnncli.read_image("counted.mp4").shape == (160, 320, 3)


def test_overlay_shows_masks_boxes_and_lines(cnn):
    write_frames([[(10 + 5 * time, 100, RED)] for time in range(4)])
    model = save_pointwise_model("s", np.diag([1, 1.3, 1.7]), PLAIN)
    cnn("segment", "frames", "-m", model, "then", "track", *NATIVE, "--line", "250,0,250,160", "-o", "out/")
    overlay = np.asarray(Image.open("out/3.png").convert("RGB")).astype(int)
    assert abs(overlay[140, 250] - (255, 230, 0)).max() < 60
    assert overlay[100, 25:49].std(axis=0).max() == 0  # the box's top side


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        ("track boxes.txt --line 1,2,1,2", "two different points", 2),
        ("track boxes.txt --zone 1,2,3,4", "X,Y,X,Y,X,Y", 2),
        ("track boxes.txt then sobel", "must be the last stage", 2),
        ("track boxes.txt --masks", "only boxes", 2),
        ("detect boxes.txt --format mot", "cnn track", 2),
        ("track boxes.txt --format mot -o boxes.txt", "also an input", 2),
        ("track boxes.txt --format mot --shard 1/2", "one sequence", 2),
        ("track boxes.txt -o one.png", "a video or a directory", 2),
        ("track short.txt", "line 2 is not a detection", 1),
    ],
)
def test_bad_input_is_refused(refused, arguments, message, status):
    write_detections([[(1, 2, 3, 4, 0.9)]])
    Path("short.txt").write_text("1,-1,1,2,3,4,0.9\n2,-1,1,2\n")
    assert message in refused(*arguments.split(), status=status)
