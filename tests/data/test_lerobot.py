import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_silfd import Demonstrations

pytest.importorskip("pyarrow")
av = pytest.importorskip("av")

LENGTHS, FPS, CAMERA = [4, 6, 5], 10, "observation.images.top"
STATE, IMAGE, ACTION = spaces.Box(-99, 99, (2,)), spaces.Box(0, 255, (32, 48, 3), np.uint8), spaces.Box(-1, 1, (1,))
TEMPLATES = {
    "v2.1": "chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}",
    "v3.0": "{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}",
}


def picture(index):
    """Its red channel gives the row's number."""
    return np.full(IMAGE.shape, [15 * index, 0, 200], np.uint8)


def write_video(path, indices):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", FPS, height=32, width=48)
        for index in indices:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture(index), "rgb24")))
        video.mux(stream.encode())


def png(index):
    pytest.importorskip("PIL.Image").fromarray(picture(index)).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": f"frame_{index}.png"}


def write(folder, version, camera="video"):
    """Two files hold the three episodes in version 3. As in LeRobot's PushT, ``next.done`` is on in the last two rows."""
    rows = pd.DataFrame(
        {"observation.state": np.float32([e, t]), "action": np.float32(t / 10), "episode_index": e, "frame_index": t}
        | {"timestamp": np.float32(t / FPS), "next.reward": float(t == n - 1), "next.done": t >= n - 2}
        for e, n in enumerate(LENGTHS)
        for t in range(n)
    )
    if camera == "image":
        rows[CAMERA] = list(map(png, rows.index))
    data_path, video_path = (
        "data/" + TEMPLATES[version].replace("{video_key}/", "") + ".parquet",
        f"videos/{TEMPLATES[version]}.mp4",
    )
    for number, part in rows.groupby(rows.episode_index if version == "v2.1" else rows.episode_index // 2):
        place = {
            "episode_chunk": number // 2,
            "episode_index": number,
            "chunk_index": 0,
            "file_index": number,
            "video_key": CAMERA,
        }
        (folder / data_path.format(**place)).parent.mkdir(parents=True, exist_ok=True)
        part.to_parquet(folder / data_path.format(**place), index=False)
        if camera == "video":
            write_video(folder / video_path.format(**place), part.index)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    if version == "v3.0":
        places = {"chunk_index": 0, "file_index": [0, 0, 1], "from_timestamp": [0, LENGTHS[0] / FPS, 0]}
        episodes = pd.DataFrame({"episode_index": range(3)} | {f"videos/{CAMERA}/{k}": v for k, v in places.items()})
        episodes.to_parquet(folder / "meta/episodes/chunk-000/file-000.parquet")
    features = {"observation.state": {"dtype": "float32", "shape": [2]}, CAMERA: {"dtype": camera, "shape": IMAGE.shape}}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "total_frames": len(rows), "features": features}
    (folder / "meta/info.json").write_text(json.dumps({**info, "data_path": data_path, "video_path": video_path}))
    return folder


@pytest.mark.parametrize("version", TEMPLATES)
def test_states_need_no_video(version, tmp_path, env_with, monkeypatch):
    write(tmp_path, version)
    monkeypatch.setitem(sys.modules, "av", None)
    demos = Demonstrations.load(tmp_path, env_with(STATE, ACTION))
    assert (demos.ids, demos.lengths.tolist(), demos.returns.tolist()) == ([0, 1, 2], LENGTHS, [1, 1, 1])
    assert all(episode.terminated for episode in demos)
    assert demos[1].observations.tolist() == [[1, t] for t in range(6)]
    np.testing.assert_allclose(demos[1].actions, np.arange(6)[:, None] / 10, atol=1e-6)
    assert list(Demonstrations.load(tmp_path)[0].observations) == ["state"]


@pytest.mark.parametrize("version, camera", [("v2.1", "video"), ("v3.0", "video"), ("v3.0", "image")])
def test_each_row_gets_its_own_frame(version, camera, tmp_path, env_with):
    write(tmp_path, version, camera)
    expected = np.stack([picture(index) for index in range(sum(LENGTHS))])
    for space, columns, key in [
        (IMAGE, None, ...),
        (spaces.Dict(pixels=IMAGE, agent_pos=STATE), None, "pixels"),
        (spaces.Dict(top=IMAGE, state=STATE), None, "top"),
        (spaces.Dict(eye=IMAGE), {"observations": {"eye": CAMERA}}, "eye"),
    ]:
        demos = Demonstrations.load(tmp_path, env_with(space, ACTION), columns=columns)
        np.testing.assert_allclose(np.concatenate([episode.observations[key] for episode in demos]) * 1.0, expected, atol=6)


def test_incomplete_datasets_are_refused(tmp_path, env_with):
    write(tmp_path, "v2.1")
    with pytest.raises(ValueError, match="over the limit"):
        Demonstrations.load(tmp_path, env_with(IMAGE, ACTION), max_bytes=20_000)
    write_video(tmp_path / f"videos/chunk-000/{CAMERA}/episode_000001.mp4", range(3))
    with pytest.raises(ValueError, match=r"episode_000001\.mp4 has no frame at 0\.3 seconds"):
        Demonstrations.load(tmp_path, env_with(IMAGE, ACTION))
    (tmp_path / "data/chunk-000/episode_000001.parquet").unlink()
    with pytest.raises(ValueError, match="expected 15 frames, got 9"):
        Demonstrations.load(tmp_path)
    assert Demonstrations.load(tmp_path / "data").ids == [0, 2]
