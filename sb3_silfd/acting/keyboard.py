"""Records a person who plays an environment through gymnasium's play utility."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.recording import EpisodeRecorder
from sb3_silfd.data.episode import Episode
from sb3_silfd.utils.optional import require

# Some of gymnasium's envs still give their keys by pygame 1's codes.
OLD_ARROW_CODES = {273: "up", 274: "down", 275: "right", 276: "left"}


class _Enough(Exception):
    """Leaves the play loop, which has no other way out but the window."""


class _Session(gym.Wrapper):
    """What the play loop steps. It lets the driver act in place of ``idle``, and passes on the person's steps."""

    def __init__(self, env: gym.Env, keep: Callable[[Episode], None], n_episodes: int, idle: Any, driver: PolicyDriver | None):
        self._recorder = EpisodeRecorder(env)
        super().__init__(self._recorder)
        self._keep, self._remaining, self._idle, self._driver = keep, n_episodes, idle, driver
        self._stepped, self._is_person = False, driver is None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # The play loop passes its seed to every reset, which would repeat one start for ever.
        return self.env.reset(seed=None if self._stepped else seed, options=options)

    def step(self, action: Any) -> Any:
        self._stepped = True
        self.hand_over(to_person=action is not self._idle)
        if self._driver is not None:
            proposed = self._recorder.ask(self._driver)  # In a takeover too, so that its memory stays whole
            action = action if self._is_person else proposed
        result = self.env.step(action.item() if action is self._idle and not action.ndim else action)
        if self._recorder.episodes:
            episode = self._recorder.episodes.pop()
            if self._is_person:
                self._keep(episode)
            self._remaining -= 1
            if not self._remaining:
                raise _Enough
        return result

    def hand_over(self, to_person: bool) -> None:
        """Begin or end a takeover, if there is a driver to take over from."""
        if self._driver is not None and to_person != self._is_person:
            for piece in self._recorder.cut():
                if self._is_person:
                    self._keep(piece)
            self._is_person = to_person


def default_keys(env: gym.Env) -> dict[str, Any]:
    """The env's own keys or, for up to ten discrete actions, the number keys."""
    if env.has_wrapper_attr("get_keys_to_action"):
        keys = {}
        for combination, action in env.get_wrapper_attr("get_keys_to_action")().items():
            parts = [combination] if isinstance(combination, int) else combination
            keys["+".join(map(_key_name, parts)) or "none"] = action
        return keys
    if isinstance(env.action_space, spaces.Discrete) and env.action_space.n <= 10:
        return {str(index): int(env.action_space.start) + index for index in range(env.action_space.n)}
    raise ValueError(f"The env has no keys of its own for {env.action_space}: give some, as in --keys left=-1 right=1 none=0")


def play_episodes(
    env: gym.Env,
    keys: Mapping[str, Any],
    keep: Callable[[Episode], None],
    n_episodes: int,
    seed: int | None = None,
    fps: int | None = None,
    driver: PolicyDriver | None = None,
) -> None:
    """
    Open a window and play until it is closed, Escape is pressed or ``n_episodes`` have ended.

    :param env: An env that renders to ``rgb_array``
    :param keys: Actions by key name, such as ``"left"`` or ``"a+w"``. ``"none"`` is for when no key is down;
        without it the env waits for a key.
    :param keep: Given each finished episode
    :param fps: Steps a second; by default the env's frame rate
    :param driver: Plays while no key is down. ``keep`` is then given only the stretches in which one was.
    """
    pygame = require("pygame", "play")
    from gymnasium.utils.play import play

    actions = {name: _action(value, env.action_space, name) for name, value in keys.items()}
    by_codes = {tuple(map(_key_code, name.split("+"))): action for name, action in actions.items() if name != "none"}
    if not by_codes:
        raise ValueError("keys: expected at least one, got none")
    # An object of its own, by which the session knows that no key is down
    idle = np.array(actions.get("none", next(iter(by_codes.values()))))
    session = _Session(env, keep, n_episodes, idle, driver)
    try:
        with suppress(_Enough):
            play(
                session,
                fps=fps or round(env.metadata.get("render_fps", 30)),
                keys_to_action=by_codes,
                seed=seed,
                noop=idle,
                wait_on_player=driver is None and "none" not in actions,
            )
    finally:
        pygame.quit()
        session.hand_over(to_person=False)


def _key_name(key: str | int) -> str:
    return key if isinstance(key, str) else OLD_ARROW_CODES.get(key) or (chr(key) if 47 < key < 127 else f"#{key}")


def _key_code(name: str) -> int:
    if len(name) == 1:
        return ord(name.lower())
    code = int(name[1:]) if name.startswith("#") else getattr(require("pygame", "play"), f"K_{name.upper()}", None)
    if code is None:
        raise ValueError(f"keys: expected a character or a name such as left, up or space, got {name!r}")
    return code


def _action(value: Any, space: spaces.Space, name: str) -> Any:
    array = np.asarray(value)
    if array.size == np.prod(space.shape or ()):
        action = array.reshape(space.shape or ()).astype(space.dtype)
        if np.allclose(action.reshape(-1), array.reshape(-1)) and space.contains(action):
            return int(action) if isinstance(space, spaces.Discrete) else action
    raise ValueError(f"keys: expected an action in {space} for {name!r}, got {value}")
