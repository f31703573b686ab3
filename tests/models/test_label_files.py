"""`--labels` in the forms that annotation tools, spreadsheets and programs produce."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.models.class_names import COCO, UNUSED, mark_unused
from cnncli.models.labels.label_set import read_labels

pytestmark = pytest.mark.usefixtures("in_empty_directory")

NAMES = ("background", "apple", "green leaf")
COLORS = ((0, 0, 0), (250, 50, 83), (36, 179, 83))
FILES = {
    "plain.txt": "background\napple\ngreen leaf\n",
    "double-spaced.txt": "background\n\napple\n\ngreen leaf\n\n",
    "one-line.txt": "background, apple, green leaf,\n",
    "labelme.txt": "__ignore__\nbackground\napple\ngreen leaf\n",
    "commented.txt": "# my classes\nbackground\napple\n// soon more\ngreen leaf",
    "shuffled.txt": "2 green leaf\n0 background\n1 apple\n",
    "colons.txt": "0: background\n1: apple\n2: green leaf\n255: void\n",
    "ids-last.txt": "apple = 1\nbackground = 0\ngreen leaf = 2\n",
    "padded.csv": "0,background,\n1,apple,\n2,green leaf,\n,,\n",
    "one-column.csv": 'Class name,,\n"background",,\n"apple",,\n"green leaf",,\n',
    "excel.csv": "\ufeffsep=;\r\nMy classes;\r\n;\r\nID;Name\r\n0;background\r\n1;apple\r\n2;green leaf\r\n",
    "roboflow.csv": "Pixel Value, Class\n0, background\n1, apple\n2, green leaf\n",
    "pandas.csv": ",name,id,count\n0,apple,1.0,40\n1,background,0.0,9\n2,green leaf,2.0,7\n",
    "counts.csv": "name,count\nbackground,90\napple,12\ngreen leaf,40\n",
    "german.csv": "Nummer;Klasse\n1;apple\n0;background\n2;green leaf\n",
    "notes.tsv": "id\tname\tnotes\n0\tbackground\t\n1\tapple\tripe, or not\n2\tgreen leaf\tany\n",
    "data.yaml": "path: .\nnc: 3\nnames:\n  1: apple\n  0: background\n  2: green leaf\n",
    "roboflow.yml": "nc: 3\nnames: ['background', 'apple', 'green leaf']\n",
    "python.txt": "{1: 'apple',\n 0: 'background',\n 2: 'green leaf'}\n",
    "config.json": json.dumps({"id2label": {"2": "green leaf", "0": "background", "1": "apple"}}),
    "coco.json": json.dumps({"categories": [{"id": id, "name": NAMES[id]} for id in (2, 0, 1)]}),
    "keras.json": json.dumps({str(id): [f"n0{id}", name] for id, name in enumerate(NAMES)}),
}
FILES_WITH_COLORS = {
    "labelmap.txt": "# label:color_rgb:parts:actions\n"
    "apple:250,50,83::\nbackground:0,0,0::\ngreen leaf:36,179,83::\n",
    "implied-background.txt": "# label:color_rgb:parts:actions\napple:250,50,83::\ngreen leaf:36,179,83::\n",
    "label_colors.txt": "0 0 0\tbackground\n250 50 83\tapple\n36 179 83\tgreen leaf\n",
    "class_dict.csv": "name,r,g,b\nbackground,0,0,0\napple,250,50,83\ngreen leaf,36,179,83\n",
    "reordered.csv": "Colors,,,\nb,g,r,name\n0.0,0,0,background\n83.0,50,250,apple\n83.0,179,36,green leaf\n",
    "hex.csv": "1,apple,#fa3253\n0,background,#000000\n2,green leaf,#24b353\n",
    "slicer.ctbl": "# table\n0 background 0 0 0 0\n1 apple 250 50 83 255\n2 green leaf 36 179 83 255\n",
    "snap.label": '0 0 0 0 0 0 0 "background"\n1 250 50 83 1 1 1 "apple"\n2 36 179 83 1 1 1 "green leaf"\n',
    "cvat.json": json.dumps(
        [
            {"name": "apple", "id": 4511, "color": "#fa3253", "attributes": []},
            {"name": "green leaf", "id": 4512, "color": "#24b353", "attributes": []},
        ]
    ),
}


@pytest.mark.parametrize("name", FILES | FILES_WITH_COLORS)
def test_label_file_is_indexed_by_id(name):
    Path(name).write_text((FILES | FILES_WITH_COLORS)[name], "utf-8", newline="")
    label_set = read_labels(name)
    assert label_set.names == NAMES
    assert label_set.colors == (COLORS if name in FILES_WITH_COLORS else ())


@pytest.mark.parametrize(
    "labels",
    [
        {2: "green leaf", 0: "background", 1: "apple"},
        {"apple": 1, "green leaf": 2, "background": 0},
        np.array(NAMES),
        "1=apple,0=background,2=green leaf",
    ],
)
def test_python_and_typed_labels_honor_ids(labels):
    assert read_labels(labels).names == NAMES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 sky\n1 apple\n2 leaf\n", ("class 0", "apple", "leaf", "sky")),
        (
            "tench, Tinca tinca\ngoldfish, Carassius auratus\n",
            ("tench, Tinca tinca", "goldfish, Carassius auratus"),
        ),
        ("0,tench, Tinca tinca\n1,hen\n2,cock\n", ("tench, Tinca tinca", "hen", "cock")),
        ("0\n1\n2\n", ("0", "1", "2")),
        ("zone 1\nzone 2\n", ("zone 1", "zone 2")),
        ("cola\n7 up\nwater\n", ("cola", "7 up", "water")),
        ("#ff8000\n#0080ff\n", ("#ff8000", "#0080ff")),
    ],
)
def test_names_that_resemble_ids_or_tables(text, expected):
    Path("labels.txt").write_text(text)
    assert read_labels("labels.txt").names == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 sky\n1 apple\nleaf\n", "line 3"),
        ("0 sky\n1 apple\n1 leaf\n", "both have the id 1"),
        ("1 euro\n2 euro\n", "parts of names"),
        ("1. sky\n2. apple\n", "list number"),
        ("sky 1\napple 0\n", "may be an id"),
        ("Orchard\n\nsky\napple\nleaf\n", "may be a title"),
        ("label\nsky\napple\n", "heading or a class"),
        ("name,id,trainId\nsky,23,0\ncar,26,1\n", "several columns"),
        ("item {\n id: 1\n name: 'sky'\n}\n", "not read"),
        ("<View><Label value='sky'/></View>", "not read"),
        ("0,sky\n1,\n2,leaf\n", "one is empty"),
        ("n/a,sky\n1,apple\n2,leaf\n", "header or class 0"),
        ("name,r,g,b\nsky,0,0,255\napple,#N/A,0,0\nleaf,0,9,0\n", "line 3"),
        ("name,count\nsky,7\napple,5\nTotal,12\n", "a total"),
        ("sky,120\napple,45\n", "add a header"),
        ("sky:0;0;255::\napple:255;0;0::\n", "CVAT"),
    ],
)
def test_ambiguous_label_file_is_refused(text, cause):
    Path("labels.txt").write_text(text)
    with pytest.raises(cnncli.UsageError, match=cause):
        read_labels("labels.txt")


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_keep_each_name_at_its_id(seed):
    rng = np.random.default_rng(seed)
    pool = ["sky", "Bär", "конь", "traffic light", "t-shirt", "no", "50 km/h", "a,b", "red", "zone 3"]
    names = dict(
        zip(rng.choice(40, 5, replace=False).tolist(), rng.choice(pool, 5, replace=False), strict=True)
    )
    delimiter, order = rng.choice([",", ";", "\t"]), rng.choice([1, -1]) if seed % 2 else 1
    rows = [("id", "name")] * (seed % 2) + [(str(id), f'"{name}"') for id, name in names.items()]
    padding = str(delimiter) * int(rng.integers(3))
    Path("labels.csv").write_text(
        "".join(delimiter.join(row[::order]) + padding + "\n" for row in rows), "utf-8"
    )
    assert read_labels("labels.csv").names == tuple(
        names.get(id, f"class {id}") for id in range(max(names) + 1)
    )


def test_cvat_colors_reach_the_mask_and_the_overlay(cnn):
    Path("labelmap.txt").write_text(FILES_WITH_COLORS["labelmap.txt"])
    Image.new("RGB", (12, 8), "lime").save("a.png")
    command = (
        "segment",
        "a.png",
        "-m",
        save_pointwise_model("m", np.eye(3), PLAIN),
        "--labels",
        "labelmap.txt",
    )
    assert json.loads(cnn(*command, "--json").text)["classes"] == [{"id": 1, "label": "apple", "share": 1}]
    assert Image.open("a.segment.png").convert("RGB").getpixel((5, 4)) == COLORS[1]
    cnn("pool", "a.segment.png", "-o", "pooled.ppm")
    assert Image.open("pooled.ppm").getpixel((1, 1)) == COLORS[1]
    cnn(*command, "--view", "overlay", "-o", "overlay.png")
    expected = (np.array(COLORS[1]) + 150) / 2  # over the gray of lime
    np.testing.assert_allclose(Image.open("overlay.png").getpixel((5, 4)), expected, atol=1)


def test_detr_has_only_the_80_coco_classes(cnn, refused):
    for name in ("shoe", "29", "n/a"):
        assert f"no class '{name}'" in refused("detect", "a.jpg", "--classes", name, status=2)
    lines = cnn("models", "labels", "detr-resnet50").text.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (80, "1\tperson", "90\ttoothbrush")
    assert mark_unused(tuple("shoe" if name == UNUSED else name for name in COCO)) == COCO
