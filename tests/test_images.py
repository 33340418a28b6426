"""A user's images: however they were saved they read the same, and known pixels come back as they were."""

import csv
import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, child_environment, files
from PIL import Image

import deformer
from deformer.cli import app
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.images.fitting import ImageSet
from deformer.images.reading import read_images
from deformer.settings import TrainSettings
from deformer.training.gradients import Gradients
from deformer.training.job import Job
from deformer.training.processes import Processes

RANDOM = np.random.RandomState(0)
# Ramps of random brightness, 6 high and 5 wide, so that neighbours say much.
GREY = (RANDOM.randint(0, 150, (40, 1, 1)) + 20 * np.arange(5) + np.arange(6)[:, None]).astype(np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
BITS = GREY > 128
HOLE = np.zeros((6, 5), bool)
HOLE[2:4, 1:3] = True


def command(*arguments):
    app([str(each) for each in arguments], standalone_mode=False)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def save_all(folder, images):
    for index, image in enumerate(images):
        save(folder / f"{index:02}.png", image)
    return folder


def opened(path):
    with Image.open(path) as image:
        return np.asarray(image)


def with_alpha(pixels, hole=False):
    return np.dstack([pixels, np.where(np.broadcast_to(hole, HOLE.shape), 0, 255).astype(np.uint8)])


def on_its_side(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    return save(path, np.rot90(GREY[0]), exif=exif)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    command("fit", save_all(folder / "pictures", GREY), "-o", folder / "grey", "--steps", 60)
    deformer.fit_images(COLOUR, steps=2).save(folder / "colour")
    deformer.fit_images(BITS, steps=2).save(folder / "bits")
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mask.png", HOLE)


PICTURES = {
    "upper.PNG": lambda path: save(path, GREY[0]),
    "as_rgb.bmp": lambda path: save(path, np.dstack([GREY[0]] * 3)),
    "palette.png": lambda path: save(path, Image.fromarray(GREY[0]).convert("P")),
    "palette.gif": lambda path: save(path, GREY[0]),
    "opaque.png": lambda path: save(path, with_alpha(GREY[0])),
    "deep.png": lambda path: save(path, GREY[0].astype(np.uint16) * 257),
    "deep.pgm": lambda path: save(path, GREY[0].astype(np.uint16) * 257),
    "floats.tif": lambda path: save(path, (GREY[0] / 255).astype(np.float32)),
    "turned.png": on_its_side,
    "turned.tif": on_its_side,
}


def test_a_folder_reads_the_same_however_its_pictures_were_saved(tmp_path):
    folder = tmp_path / "set [1]"
    for name, write in PICTURES.items():
        write(folder / "a" / name)
    save(folder / "photo.JPG", GREY[0], quality=100)
    for junk in (".DS_Store", "Thumbs.db", "labels.csv", "a/._upper.png"):
        (folder / junk).write_bytes(b"junk")
    found = ImageSet(read_images(folder))
    assert found.values.shape == (len(PICTURES) + 1, 6, 5) and (found.values[:-1] == GREY[0]).all()
    assert np.abs(found.values[-1] - GREY[0].astype(int)).max() <= 2 and "2 file(s)" in found.notes[-1]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (BITS, BITS),
        (BITS.astype(int), BITS),
        (BITS * 255.0, BITS),
        (GREY / 255, GREY),
        (GREY[..., None].astype(">i4"), GREY),
        (GREY[:, None].astype(np.uint16) * 257, GREY),
        (np.stack([GREY] * 3, axis=-1), GREY),
        (np.asfortranarray(COLOUR), COLOUR.transpose(0, 3, 1, 2)),
        (torch.tensor(COLOUR).permute(0, 3, 1, 2) / 255, COLOUR.transpose(0, 3, 1, 2)),
    ],
)
def test_an_array_reads_the_same_in_any_type_and_layout(array, expected):
    found = ImageSet(read_images(array))
    assert np.array_equal(found.values, expected) and found.levels == (2 if expected is BITS else 256)


def test_labels_are_left_out_and_named_splits_are_kept(tmp_path):
    np.savez("a.npz", x_test=GREY[30:], x_train=GREY[:30], y_train=np.eye(30), names=np.array([{}]))
    with h5py.File("a.h5", "w") as file:
        file["train/images"], file["train/labels"], file["test/images"] = GREY[:30], range(30), GREY[30:]
    save_all(tmp_path / "a" / "train", GREY[:30]), save_all(tmp_path / "a" / "test", GREY[30:])
    for source in ("a.npz", "a.h5", "a"):
        found = ImageSet(read_images(source))
        assert np.array_equal(found.values[found.splits["train"]], GREY[:30])
        assert np.array_equal(found.values[found.splits["test"]], GREY[30:])
    assert len(read_images("a.h5", "/test/images").names) == 10


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("data", "write", "message"),
    [
        ("set", lambda p: save(p / "!.png", GREY[0, :4]), r"set/!\.png has 5x4 pixels, and the other images"),
        ("set", lambda p: save(p / "big.png", np.zeros((65, 9), bool)), r"big\.png .* limit is 64x64"),
        ("set", lambda p: cut(p / "01.png"), r"01\.png cannot be read"),
        ("set", lambda p: (p / "x.png").write_text("%!PS-Adobe-3.0 EPSF-3.0"), r"x\.png .* not a picture"),
        ("set", lambda p: save(p / "x.png", with_alpha(GREY[0], HOLE)), r"x\.png has transparent"),
        ("set", lambda p: save(p / "x.gif", GREY[0], append_images=[Image.fromarray(GREY[1])]), "frames"),
        ("set/00.png", lambda p: None, "one image"),
        ("empty", lambda p: p.mkdir(), "no pictures in the folder empty"),
        ("a.npy", lambda p: None, "no file or folder a.npy"),
        ("a.npy", lambda p: np.save(p, np.array([Trap()])), "nothing in it was run"),
        ("a.npz", lambda p: np.savez(p, np.array([[[Trap()]]])), "nothing in it was run"),
        ("a.npy", lambda p: (np.save(p, GREY), cut(p)), "not a whole .npy"),
        ("a.h5", lambda p: p.write_text("text"), "not a whole .h5"),
        ("a.npz", lambda p: np.savez(p, cats=GREY, dogs=GREY), "'cats'.*'dogs'.*--array"),
        ("a.npy", lambda p: np.save(p, GREY / 128 - 1), "scale them"),
        ("a.npy", lambda p: np.save(p, GREY / 200), "scale them"),
        ("a.npy", lambda p: np.save(p, GREY.reshape(40, -1)), r"shape \(40, 30\)"),
        ("a.npy", lambda p: np.save(p, np.ones((5, 3, 3, 3))), "first or last: save the images as picture"),
        ("a.npy", lambda p: np.save(p, GREY * 0), "nothing to learn"),
        ("a.h5", lambda p: h5py.File(p, "w").create_dataset("x", (10**9, 8, 8), "u1").file.close(), "limit"),
    ],
)
def test_what_cannot_be_fitted_is_named(tmp_path, data, write, message):
    save_all(tmp_path / "set", GREY[:3])
    write(tmp_path / data)
    with pytest.raises(DeformerError, match=message):
        command("fit", data, "-o", "model")
    assert not (tmp_path / "model").exists() and not (tmp_path / "ran").exists()


def test_a_seed_repeats_a_fit_and_its_folder_is_a_finished_job(models):
    model, again = deformer.load(models / "grey"), deformer.fit_images(GREY, steps=60)
    assert np.array_equal(model.bits_per_dim(GREY), again.bits_per_dim(models / "pictures"))
    before = files(models / "grey")
    with Job(models / "grey", "image") as job:
        data = deformer.load_images(job)
        deformer.train(job, deformer.DensityTask(model.model, data, job.settings.train))
    assert files(models / "grey") == before
    with pytest.raises(DeformerError, match="would be lost"):
        again.save(models / "grey")


def test_a_fitted_model_has_the_papers_figures(models, tmp_path):
    command("figures", models / "grey", "-o", tmp_path, "--orders", 1)
    assert (tmp_path / "filled.png").exists()


def test_the_script_takes_a_path_with_the_papers_model_too(job):
    np.savez(job / "mine.npz", photos=COLOUR, other=GREY)
    train = {"dataset": "mine.npz", "array": "photos", "max_steps": 1, "learning_rate": 0.01}
    model = {"mlp_layers": [8], "nhead": 2, "dim_feedforward": 8, "num_layers": 1, "dropout": 0}
    (job / "job.yaml").write_text(yaml.safe_dump({"train": train, "model": model}))
    subprocess.run([sys.executable, ROOT / "train_deformer.py", "job"], env=child_environment(), check=True)
    spec = json.loads((job / "model.json").read_text())
    assert (spec["shape"], spec["settings"]["recipe"], spec["own_images"]) == ([3, 6, 5], "paper", True)


def test_scores_name_each_picture_and_single_out_an_odd_one(models, tmp_path):
    save(
        save_all(tmp_path / "new", GREY[:4]) / "=odd, one.png",
        RANDOM.permutation(GREY[0].ravel()).reshape(6, 5),
    )
    command("score", models / "grey", "new", "-o", "scores.csv")
    with (tmp_path / "scores.csv").open() as file:
        scores = {row["image"]: float(row["bits_per_dim"]) for row in csv.DictReader(file)}
    assert max(scores, key=scores.get) == "'=odd, one.png"
    nats = -deformer.load(models / "grey").log_prob(GREY[0]).item()
    assert scores["00.png"] == pytest.approx(nats / 30 / np.log(2), abs=1e-4)


@pytest.mark.parametrize("name", PICTURES)
def test_in_painting_changes_only_the_masked_pixels(models, tmp_path, name):
    out, source = tmp_path / "out.tif", PICTURES[name](tmp_path / name)
    command("impute", source, "-m", models / "grey", "--mask", "mask.png", "-o", out)
    (before,), (after,) = read_images(source).originals, read_images(out).originals
    assert before.planes.dtype == after.planes.dtype
    assert np.array_equal(before.planes[:, ~HOLE], after.planes[:, ~HOLE])
    expected = deformer.load(models / "grey").impute(np.where(HOLE, np.nan, GREY[0]))
    assert (read_images(out).pixels == expected.numpy()).all()


def test_transparency_is_a_mask_and_what_it_hides_does_not_matter(models, tmp_path):
    model, red = deformer.load(models / "grey"), np.dstack([GREY[0]] * 3)
    red[HOLE] = 255, 0, 0
    command("impute", save(tmp_path / "a.png", with_alpha(red, HOLE)), "-m", models / "grey", "-o", "a.png")
    filled = np.asarray(model.inpaint(Image.fromarray(GREY[0]), HOLE))
    assert np.array_equal(opened("a.png"), with_alpha(np.dstack([filled] * 3)))
    assert np.abs(filled - GREY[0].astype(int)).max() < 30


@pytest.mark.parametrize(
    ("kind", "array"),
    [("bits", BITS[0]), ("grey", GREY[:3] / 255 + 1e-4), ("colour", COLOUR[:2]), ("colour", COLOUR[0] / 255)],
)
def test_an_array_comes_back_in_its_own_type_and_layout(models, kind, array):
    np.save("a.npy", array)
    command("impute", "a.npy", "-m", models / kind, "--mask", "mask.png", "--draws", 2, "-o", "b.npy")
    draws, known = (
        np.load("b.npy"),
        np.broadcast_to(~HOLE[..., None] if kind == "colour" else ~HOLE, array.shape),
    )
    assert draws.dtype == array.dtype and (draws[:, known] == array[known]).all()
    assert draws.max() <= (255 if array.dtype == np.uint8 else 1)


def test_a_folder_is_in_painted_under_its_own_names_with_a_mask_for_each(models, tmp_path):
    save(tmp_path / "in" / "sub" / "a.jpg", COLOUR[0]), save(tmp_path / "in" / "b.bmp", COLOUR[1])
    (
        save(tmp_path / "masks" / "sub" / "a.png", HOLE.astype(np.uint8)),
        save(tmp_path / "masks" / "b.png", ~HOLE),
    )
    command("impute", "in", "-m", models / "colour", "--mask", "masks", "-o", "out")
    assert np.array_equal(opened("out/sub/a.png")[~HOLE], opened("in/sub/a.jpg")[~HOLE])
    assert np.array_equal(opened("out/b.bmp")[HOLE], COLOUR[1][HOLE])


@pytest.mark.parametrize(
    ("names", "arguments", "message"),
    [
        ("a.jpg a.png", "in -o out", "both be written"),
        ("a.jpg a.png", "in/a.jpg -o in", "a.png is another picture"),
        ("a.png a_draw1.png", "in -o in --draws 2", "a_draw1.png is an input"),
        ("a.png out/a.png", "in -o in/out", "out/a.png is an input"),
    ],
)
def test_no_picture_is_lost_to_the_filling_of_another(models, tmp_path, names, arguments, message):
    paths = [save(tmp_path / "in" / name, GREY[index]) for index, name in enumerate(names.split())]
    before = [path.read_bytes() for path in paths]
    with pytest.raises(DeformerError, match=message):
        command("impute", *arguments.split(), "-m", models / "grey", "--mask", "mask.png")
    assert [path.read_bytes() for path in paths] == before


def test_a_folder_is_in_painted_in_place(models, tmp_path):
    command(
        "impute",
        save_all(tmp_path / "in", 255 - GREY[:2]),
        "-m",
        models / "grey",
        "--mask",
        "mask.png",
        "-o",
        "in",
    )
    assert ((read_images("in").pixels[:, 0] != 255 - GREY[:2]).any(0) == HOLE).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16])
def test_numbered_masks_of_any_depth_meet_their_own_images(models, tmp_path, dtype):
    masks = np.eye(12, 30, dtype=bool).reshape(12, 6, 5)
    for index, mask in enumerate(masks):
        save(tmp_path / "masks" / f"{index}.png", mask.astype(dtype))
        save(tmp_path / "in" / f"{index}.png", GREY[index])
    model = deformer.load(models / "grey")
    assert np.array_equal(model.read(GREY[:12], "masks").unknown[:, 0], masks)
    found = model.read("in", masks)
    assert np.array_equal(found.unknown[found.names.index("10.png"), 0], masks[10])


def test_a_bright_fill_does_not_wrap_in_signed_bytes():
    found = read_images((GREY // 2).astype(np.int8))
    found.unknown[:] = True
    assert (found.filled(np.full_like(found.pixels, 200)) == 127).all()


def test_a_folder_is_read_once_and_without_the_figures_of_a_job_in_it(tmp_path):
    folder = save_all(tmp_path / "in", GREY[:3])
    (folder / "again").symlink_to(folder)
    (folder / "more").symlink_to(save_all(tmp_path / "more", GREY[:1]))
    command("fit", folder, "-o", folder / "model", "--steps", 1)
    save(folder / "model" / "samples.png", np.zeros((99, 99), np.uint8))
    assert read_images(folder).names == ["00.png", "01.png", "02.png", "more/00.png"]


def test_splits_that_are_pooled_get_a_note(tmp_path):
    for name in ("train", "test", "extra"):
        save_all(tmp_path / "in" / name, GREY[:2])
    assert "pooled" in ImageSet(read_images("in")).notes[-1]


@pytest.mark.parametrize("name", ["results.json", "metrics.jsonl", "model.json"])
def test_another_programs_files_are_not_replaced(models, tmp_path, name):
    (tmp_path / name).write_text("mine")
    before = files(tmp_path)
    with pytest.raises(DeformerError, match=f"{name} is no model's"):
        command("fit", models / "pictures", "-o", ".", "--steps", 1)
    with pytest.raises(DeformerError, match=f"{name} is no model's"):
        deformer.load(models / "grey").save(".")
    assert files(tmp_path) == before


def test_the_figure_of_one_image_claims_no_precision(tmp_path, capsys):
    command("fit", save_all(tmp_path / "in", GREY[:2]), "-o", "model", "--steps", 1)
    assert "+/-" not in capsys.readouterr().err


@pytest.mark.parametrize("micro", [2, 5])
def test_micro_batches_get_the_holes_and_orders_of_the_whole_batch(models, micro):
    model, gradients = deformer.load(models / "colour").model.train(), []
    data = Dataset("colour", *[np.ascontiguousarray(COLOUR.transpose(0, 3, 1, 2))] * 3, 256)
    for size in (None, micro):
        settings = TrainSettings(dataset="a", learning_rate=1, precision="float32", micro_batch_size=size)
        model.zero_grad()
        Gradients(deformer.DensityTask(model, data, settings), Processes()).compute(torch.arange(11), 0)
        gradients.append([each.grad for each in model.parameters()])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_samples_are_the_same_as_files_and_as_an_array(models, tmp_path):
    for out in ("files", "a.npy", "grid.png"):
        command("sample", models / "colour", "-n", 3, "-o", out)
    assert np.array_equal(read_images("files").pixels, np.load("a.npy")) and opened("grid.png").ndim == 3
    given = save(tmp_path / "given.png", with_alpha(GREY[0], HOLE))
    command("sample", models / "grey", "-n", 2, "--given", given, "-o", "a.npy")
    assert (np.load("a.npy")[:, ~HOLE] == GREY[0][~HOLE]).all()
    np.savez("two.npz", cats=GREY[:1], dogs=np.where(HOLE, np.nan, GREY[1:2]))
    command("sample", models / "grey", "-n", 2, "--given", "two.npz", "--array", "dogs", "-o", "a.npy")
    assert (np.load("a.npy")[:, ~HOLE] == GREY[1][~HOLE]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("impute a.png -m grey --mask mask.png -o b.jpg", "keeps pixels exactly"),
        ("impute deep.png -m grey --mask mask.png -o b.webp", "cannot hold"),
        ("impute cmyk.tif -m colour --mask mask.png -o b.png", "written back exactly"),
        ("impute deep.ppm -m colour --mask mask.png -o b.png", "written back exactly"),
        ("impute a.png -m grey --mask mask.png -o mask.png", "is the input"),
        ("impute a.png -m grey --mask mask.png -o .", "a.png is an input"),
        ("impute a.png -m grey --mask small.png -o b.png", "small.png has 5x4"),
        ("impute a.png -m grey --mask clear.png -o b.png", "white on black"),
        ("impute a.png -m grey -o b.png", "--mask"),
        ("impute a.png --mask mask.png -o b.png", "give -m"),
        ("impute a.png -m grey -o b.png --interval 0.9", "only to tables"),
        ("impute a.csv --mask mask.png", "only to images"),
        ("score grey colour.png", "colour.png is in colour"),
        ("score bits a.png", "a.png has shades of grey"),
        ("score grey small.png", "small.png has 5x4"),
        ("sample grey -n 1 --given clear.png -o clear.png", "is the input"),
        ("sample grey -n 1 --given . -o a.png", "a.png is an input"),
        ("sample grey -n 1 --array cats", "only to --given"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(models, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("DEFORMER_EXPERIMENTS_DIR", str(models))
    cmyk, clear = Image.fromarray(COLOUR[0]).convert("CMYK"), with_alpha(GREY[0], HOLE)
    pictures = {"a": GREY[0], "small": GREY[0, :4], "colour": COLOUR[0], "clear": clear}
    for name, pixels in (pictures | {"deep": GREY[0].astype(np.uint16) * 257}).items():
        save(tmp_path / f"{name}.png", pixels)
    save(tmp_path / "cmyk.tif", cmyk)
    (tmp_path / "deep.ppm").write_bytes(b"P6 5 6 65535\n" + RANDOM.bytes(180))
    before = files(tmp_path)
    with pytest.raises(DeformerError, match=message):
        command(*arguments.split())
    assert files(tmp_path) == before
