"""Classes, scores, views and augmentation, each against a known answer."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from simlog.trainers.driving import scoring
from simlog.trainers.driving.batches import augmented, image_tensor, make_batch, pitched
from simlog.trainers.driving.controls import pedal_class, steering_bucket
from simlog.trainers.driving.examples import read_examples
from simlog.trainers.driving.optimizer import orthogonalized
from simlog.trainers.driving.settings import ImitationSettings
from simlog.trainers.driving.view import View, cell_edges, foveated_view
from support import posts

PLAIN = {"mirror": False, "jitter": 0, "blur": 0}


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_buckets_are_ten_degrees_wide_and_open_at_the_ends():
    degrees = np.array([-400, -180, -170, -0.01, -0.0, 0, 9.99, 10, 179, 400])
    assert steering_bucket(degrees).tolist() == [0, 0, 1, 17, 18, 18, 18, 19, 35, 35]


def test_a_pedal_class_is_the_nearest_extreme():
    throttle, brake = np.array([[1, 0.6, 0.4, 0, 0, 0.6], [0, 0, 0, 0.4, 1, 0.6]])
    assert pedal_class(throttle, brake).tolist() == [2, 2, 1, 1, 0, 1]


def test_scores_match_a_worked_example():
    truth = np.array([[5, 1, 0], [-5, 1, 0], [25, 0, 1], [95, 0, 0]], np.float32)
    predicted = np.array([[9, 1, 0], [1, 0, 1], [25, 0, 1], [65, 0.3, 0.3]], np.float32)
    scores = scoring.figures(truth, predicted, matrices=True)
    steering = [scores["steering"][key] for key in ("accuracy", "within_one", "mae_deg", "max_deg")]
    assert steering == [0.5, 0.75, 10, 30]
    assert scores["pedals"]["confusion"] == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert (scores["pedals"]["accuracy"], scores["pedals"]["both_pressed"]) == (0.75, 0.25)
    baseline = scoring.baseline_figures(truth)
    assert (baseline["always_straight"]["accuracy"], baseline["always_throttle"]["accuracy"]) == (
        0.25,
        0.5,
    )


@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=60), st.data())
def test_cells_cover_the_picture_and_none_is_empty(weights, data):
    count = data.draw(st.integers(1, len(weights)))
    edges = cell_edges(np.array(weights), count)
    assert (len(edges), edges[0], edges[-1]) == (count + 1, 0, len(weights))
    assert np.diff(edges).min() >= 1


def test_the_view_has_its_finest_rows_where_frames_differ():
    frames = np.repeat(noise(1, 180, 320, 3), 8, 0)
    frames[:, 70:90] = noise(8, 20, 320, 3)
    view = foveated_view(frames, (320, 180), 128, 48)
    assert set(range(70, 91)) <= set(view.rows)
    assert np.array_equal(view(frames[0][:, ::-1].copy()), view(frames[0])[:, ::-1])


@pytest.mark.parametrize("camera", [(320, 180), (160, 120), (640, 360)])
def test_the_views_matrices_give_its_pixels(camera):
    view, frame = foveated_view(noise(4, 180, 320, 3), camera, 64, 32), noise(*camera[::-1], 3)
    down, across = view.matrices()
    assert (
        np.abs(down @ frame.transpose(2, 0, 1) @ across.T - view(frame).transpose(2, 0, 1)).max()
        < 1.5
    )


@pytest.mark.parametrize("camera", [(320, 180), (1280, 720), (641, 100)])
def test_pixels_give_what_their_encoded_picture_gives_in_training(camera):
    view, frame = foveated_view(noise(4, 180, 320, 3), camera, 64, 32), noise(*camera[::-1], 3)
    Image.fromarray(frame).save(file := io.BytesIO(), "BMP")
    assert np.abs(view(frame).astype(int) - view(file.getvalue())).max() <= (camera[0] > 320)


def test_cells_outside_the_picture_are_refused():
    with pytest.raises(ValueError, match="inside the picture"):
        View(camera=(8, 8), size=(8, 8), rows=[0, 900], columns=[0, 8])


def test_no_augmentation_changes_nothing():
    frames = noise(3, 20, 30, 3)
    assert np.array_equal(
        augmented(frames, ImitationSettings(**PLAIN), np.random.default_rng(0))[0], frames
    )


def test_jitter_shifts_by_up_to_five_pixels_each_way():
    frames = np.zeros((300, 21, 21, 1), np.uint8)
    frames[:, 10, 10] = 255
    moved, _ = augmented(
        frames, ImitationSettings(**PLAIN | {"jitter": 5}), np.random.default_rng(0)
    )
    _, rows, columns, _ = np.nonzero(moved)
    assert len(rows) == 300 and set(rows) == set(columns) == set(range(5, 16))


def test_blur_is_gaussian():
    frames = noise(4, 20, 30, 3)
    blurred, _ = augmented(
        frames, ImitationSettings(**PLAIN | {"blur": 1}), np.random.default_rng(0)
    )
    for frame, result in zip(frames.astype(float), blurred, strict=True):
        fits = [
            gaussian_filter(frame, sigma, mode="nearest", radius=2, axes=(0, 1))
            for sigma in np.linspace(0, 1, 201)
        ]
        assert min(np.abs(fit - result).max() for fit in fits) < 2
    assert blurred.std() < 0.9 * frames.std()


def test_a_mirrored_frame_gets_the_mirrored_label(dataset):
    view = View(camera=(96, 54), size=(96, 54))
    examples = read_examples(dataset, "train", view, posts.CHANNELS[:2], posts.CHANNELS[2:])
    augment = ImitationSettings(**PLAIN | {"mirror": True}), np.random.default_rng(0)
    batch = make_batch(examples, examples.rows, torch.device("cpu"), augment)
    degrees = batch.controls[:, 0].numpy()
    left = 1 - (batch.image[:, 0, 40].argmax(1).numpy() + 0.5) / 48
    assert np.abs(left * posts.DEGREES - degrees).max() < 5
    assert 0.4 < np.mean(degrees != examples.controls[:, 0]) < 0.6
    assert np.array_equal(batch.bucket, steering_bucket(degrees))


def test_future_targets_never_come_from_another_run(dataset):
    view = View(camera=(96, 54), size=(96, 54))
    examples = read_examples(dataset, "train", view, posts.CHANNELS[:2], posts.CHANNELS[2:])
    assert np.isnan(examples.future).sum(0).tolist() == [3 * 5, 3 * 10, 3 * 20] * 2
    assert examples.future[0, 1] == examples.controls[10, 0]


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_evens_out_the_singular_values(shape):
    matrix = torch.tensor(noise(*shape)).float()
    values = torch.linalg.svdvals(orthogonalized(matrix))
    assert values.min() > 0.6 and values.max() < 1.25


def test_a_pitched_image_is_that_of_a_frame_whose_horizon_has_moved():
    rows = [0, 40, 60, 66, 70, 71, 72, 73, 75, 78, 82, 90, 105, 120, 150, 180]
    view = View(camera=(8, 180), size=(8, 180), rows=rows, columns=[0, 4, 8])

    def cells(dip):
        line = 130 + 100 * np.tanh((np.arange(180) + dip - 74) / 8)
        line[150:] = 20  # The bonnet.
        return view(np.broadcast_to(line.round()[:, None, None], (180, 8, 3)).astype(np.uint8))

    dips = np.array([-4, -0.7, 0, 1.5, 4])
    level = image_tensor(np.stack([cells(0)] * len(dips)), torch.device("cpu"))
    expected = image_tensor(np.stack([cells(dip) for dip in dips]), torch.device("cpu"))
    result = pitched(level, rows, dips)
    assert (result - expected)[:, :, :-3].abs().max() < 3 < (level - expected).abs().max() / 10
    assert torch.allclose(result[:, :, -2:], level[:, :, -2:], atol=1e-3)
