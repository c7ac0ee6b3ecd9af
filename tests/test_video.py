"""Videos and cameras, with a stand-in detector that finds a red and a blue square."""

import av
import cv2
import numpy as np
import pytest
import torch
from helpers import read_lines

from sgg_d2 import InputError
from sgg_d2.cli import main
from sgg_d2.engine.hub_detector import HubDetector
from sgg_d2.formats.video import VideoWriter, read_video

FRAMES = 10


def scene(number):
    """The squares pass each other, and the red one is hidden in frame 6."""
    rgb = np.zeros((64, 96, 3), np.uint8)
    rgb[8:30, 20 + 3 * number :][:, :30, 0] = 255 * (number != 6)
    rgb[32:60, 50 - 3 * number :][:, :30, 2] = 255
    return rgb


def find_squares(self, image):
    found = []
    for label, channel in ((1, 0), (2, 2)):
        if len(points := (image[channel] > 128).nonzero().flip(1)):
            found.append((torch.cat(points.aminmax(dim=0)) / torch.tensor([96, 64] * 2), label))
    boxes, labels = zip(*sorted(found, key=lambda each: each[0][0]), strict=True)
    return torch.stack(boxes), self.classes[list(labels)], torch.full([len(found)], 0.9)


@pytest.fixture
def clip(tmp_path):
    video = VideoWriter(tmp_path / "clip.mp4")
    for number in range(FRAMES):
        video.write(scene(number), number / 10)
    video.close()
    return tmp_path / "clip.mp4"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "graphs.jsonl"


@pytest.fixture
def predict(tiny_detr, output, monkeypatch):
    monkeypatch.setattr(HubDetector, "forward", find_squares)
    flags = [f"--detector={tiny_detr}", f"--output={output}", "--precision=fp32"]
    return lambda *arguments: main(["predict", *map(str, arguments), *flags])


def tracks(output):
    return {(x["label"], x["id"]) for record in read_lines(output) for x in record["objects"]}


@pytest.mark.parametrize("batch", [1, 4])
def test_objects_keep_their_ids_and_the_drawing_is_a_video(predict, clip, output, tmp_path, batch):
    assert predict(clip, "--draw", tmp_path / "drawn", "--batch-size", batch) == 0
    times = [number / 10 for number in range(FRAMES)]
    assert [(x["frame"], x["time"]) for x in read_lines(output)] == list(enumerate(times))
    assert len(tracks(output)) == len({id_ for _, id_ in tracks(output)}) == 2
    (drawn,) = (tmp_path / "drawn").iterdir()
    assert [frame.time for frame in read_video(drawn)] == times


def test_every_nth_frame_keeps_its_number(predict, clip, output):
    assert predict(clip, "--every", 4) == 0
    assert [record["frame"] for record in read_lines(output)] == [0, 4, 8]


@pytest.mark.parametrize("fraction", [0.5, 1])
def test_a_resumed_video_carries_its_ids_on(predict, clip, output, tmp_path, fraction):
    assert predict(clip, "--csv", tmp_path / "whole.csv") == 0
    whole = output.read_bytes()
    output.write_bytes(whole[: int(fraction * len(whole))])
    assert predict(clip, "--resume", "--every", 2) == 2
    assert predict(clip, "--resume", "--draw", tmp_path, "--csv", tmp_path / "again.csv") == 0
    assert output.read_bytes() == whole
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert len(list(read_video(tmp_path / "clip.mp4.mp4"))) == FRAMES


def test_a_phones_video_is_turned_upright(tmp_path):
    with av.open(tmp_path / "phone.mp4", "w") as container:
        stream = container.add_stream("libx264", width=64, height=96)
        stream.set_display_rotation(-90)
        sideways = np.ascontiguousarray(np.rot90(scene(0)))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(sideways)) + stream.encode())
    (frame,) = read_video(tmp_path / "phone.mp4")
    assert np.abs(frame.rgb - scene(0).astype(int)).mean() < 10


@pytest.mark.parametrize("content", [b"", b"ffconcat version 1.0\nfile clip.mp4\n"])
def test_what_is_no_video_is_named_and_the_job_goes_on(predict, clip, output, tmp_path, content):
    (tmp_path / "bad.mp4").write_bytes(content)
    assert predict(tmp_path / "bad.mp4", clip) == 1
    bad, *rest = read_lines(output)
    assert "bad.mp4: not a readable video" in bad["error"] and len(rest) == FRAMES


class Camera:
    """Films the scene, until the user presses Ctrl-C."""

    def __init__(self, index):
        self.frames = (scene(number)[:, :, ::-1] for number in range(FRAMES))
        self.set = self.release = lambda *_: None
        self.is_connected = index == 0

    def read(self):
        if (frame := next(self.frames, None)) is None:
            raise KeyboardInterrupt
        return self.is_connected, frame


def test_a_camera_runs_until_it_is_stopped(predict, output, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    assert predict("camera:0", "--draw", tmp_path) == 0
    assert len(tracks(output)) == 2
    assert len(list(read_video(tmp_path / "camera0.mp4"))) == FRAMES
    assert predict("camera:1", "--overwrite") == 1
    assert "camera:1 gives no picture" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_half_a_video_gives_its_frames_and_then_an_error(tmp_path, suffix):
    path, noise = (
        tmp_path / f"a.{suffix}",
        np.random.default_rng(0).integers(255, size=(40, 64, 96, 3)),
    )
    with av.open(
        path, "w", options={"movflags": "faststart"} if suffix == "mp4" else {}
    ) as container:
        stream = container.add_stream("libx264", rate=10, width=96, height=64)
        for rgb in noise.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    assert len(list(read_video(path))) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=rf"a\.{suffix}"):
        frames.extend(read_video(path))
    assert 10 < len(frames) < 30
