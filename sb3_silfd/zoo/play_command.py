"""``sb3-silfd enjoy`` and ``sb3-silfd record-video``"""

from sb3_silfd.zoo.launch import check_env, zoo_parser

_SHARED_FLAGS = """
  -n STEPS              how many steps to play (default: 1000)
  --exp-id N            which run (default: the latest)
  --load-best           the best model of that run, not its last
  --stochastic          sample the actions"""


def _launch(command: str, description: str, flags: str, argv: list[str]) -> None:
    parser = zoo_parser(command, description, _SHARED_FLAGS + flags)
    parser.add_argument("-f", "--folder", default="logs", help="log folder (default: logs)")
    args, rest = parser.parse_known_args(argv)

    from sb3_silfd.zoo.config import check_algo
    from sb3_silfd.zoo.playback import play

    check_algo(args.algo)
    check_env(args.env, args.gym_packages)
    play(command, args.algo, args.env, args.folder, rest)


def enjoy(argv: list[str]) -> None:
    _launch("enjoy", "Watch a trained agent and print its returns.", "\n  --no-render           open no window", argv)


def record_video(argv: list[str]) -> None:
    _launch("record-video", "Film a trained agent.", "\n  -o FOLDER             default: videos/ in the run's folder", argv)
