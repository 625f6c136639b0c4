"""Jobs from a command line, with flags and items."""

import os
import subprocess

import pytest

from minipool.errors import SubmitError
from minipool.languages.submit.command_sweep import named_commands, sweep_cluster, sweep_words
from minipool.languages.submit.items import listed_items, numbered_items
from minipool.languages.submit.sbatch import run_line_advice
from minipool.protocol.job_ad.advice import in_flags
from minipool.protocol.job_ad.arguments import job_arguments
from minipool.protocol.job_ad.environment import job_environment

AWKWARD = [
    "a  b",
    "$(touch x)",
    "`touch x`",
    'it\'s "so"',
    "$$(Name)",
    "*",
    "-n",
    "\\",
    "é; {}",
    " 7",
]


def jobs(argv, items, folder, **commands):
    words, environ = sweep_words(argv, items), {"PATH": os.defpath, "KEPT": "yes"}
    cluster = sweep_cluster(
        words, items, named_commands(commands), 7, cwd=str(folder), environ=environ, config=None
    )
    return [cluster.job(proc) for proc in range(cluster.count)]


def printed(ad, folder):
    argv = [ad["Cmd"], *job_arguments(ad)]
    return subprocess.check_output(argv, env=job_environment(ad), cwd=folder, text=True)


@pytest.mark.parametrize(
    "argv",
    [
        ["printf", "<%s>", "{}"],
        ["sh", "-c", "printf '<%s>' {}"],
        ["bash", "-ec", "printf '<%s>' \"{}\""],
        ["env", "sh", "-c", "printf '<%s>' '{}'"],
        ["sh", "-c", ": \\\" '\\' \"'\"; printf '<%s>' \"$(printf %s {})\""],
        ["sh", "-c", "printf '<%s>' \"$1\"", "sh", "{}"],
        ["bash", "--norc", "-o", "pipefail", "-c", "-e", "--", "printf '<%s>' {}"],
        ["env", "-i", "/bin/sh", "-c", "printf '<%s>' {}"],
        ["sh", "-c", "# it's {}\n: a#b $((1 << 2)) \"$'\" # \"\nprintf '<%s>' {}"],
        ["sh", "-c", "printf '<%s>' \"`printf %s {}`\""],
        ["bash", "-c", ": <<< a $'\\''; printf %s $'<{}\\x3e'"],
        ["sh", "-c", ": <<A; tr -d '\n' <<-B # it's\n'\nA\n\t<{}>\n\tB\n: {}"],
        ["sh", "-c", "tr -d '\n' <<EOF\n<$(printf %s {})>\nEOF"],
        ["sh", "-c", "tr -d '\n' << 'EOF'\n<{}>\nEOF\n: {}"],
        ["sh", "-c", "printf '<%s>' \"$MINIPOOL_ITEM\""],
    ],
)
def test_an_item_arrives_as_it_is(argv, tmp_path):
    found = [printed(ad, tmp_path) for ad in jobs(argv, AWKWARD, tmp_path)]
    assert found == [f"<{item}>" for item in AWKWARD]
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("option", ["-c", "-nproc"])
def test_an_option_of_a_script_file_is_not_the_shells(option, tmp_path):
    [ad] = jobs(["bash", "solve.sh", option, "in={}"], ["a b"], tmp_path)
    assert job_arguments(ad) == ["solve.sh", option, "in=a b"]


def test_a_backslash_before_an_item_does_not_unquote_it(tmp_path):
    [ad] = jobs(["sh", "-c", r"""printf '<%s>' \{} "\{}" '\{}'"""], ["a  b"], tmp_path)
    assert printed(ad, tmp_path) == r"<a  b><\a  b><\a  b>"


def test_a_script_that_is_only_the_item_runs_it(tmp_path):
    [ad] = jobs(["sh", "-c", "{}"], ["echo a | tr a b"], tmp_path)
    assert printed(ad, tmp_path) == "b\n"


def test_a_number_serves_in_arithmetic_and_braces_are_left_alone_outside_a_sweep(tmp_path):
    assert printed(jobs(["sh", "-c", "echo $(({} * 2))"], ["21"], tmp_path)[0], tmp_path) == "42\n"
    assert job_arguments(jobs(["echo", "{}"], None, tmp_path)[0]) == ["{}"]


def test_commands_go_through_the_submit_language(tmp_path):
    commands = {"Request_Memory": "2G", "output": "{}.log", "environment": "N=$(Process)"}
    second = jobs(["{}"], ["true", "false"], tmp_path, **commands)[1]
    assert (second["RequestMemory"], second["Out"]) == (2048, "false.log")
    assert os.path.basename(second["Cmd"]) == "false"
    assert job_environment(second).items() >= {"KEPT": "yes", "N": "1"}.items()


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ({"request_memory": "2X"}, "^--memory: .*write a size"),
        ({"max_retrys": 2}, "did you mean max_retries"),
        ({"Args": "x"}, "the command line says what to run"),
        ({"output": "{}"}, r"would not take the item '\$\(x\)'"),
        ({"environment": "A={}"}, "would not take the item 'a B=c'"),
    ],
)
def test_a_wrong_command_is_refused_by_name(commands, cause, tmp_path):
    with pytest.raises(SubmitError, match=cause):
        jobs(["true"], ["a B=c", "$(x)"], tmp_path, **commands)


def test_items():
    assert listed_items("a\r\n\r\n \t\n b \r# c", "list") == ["a", " b ", "# c"]
    assert numbered_items("1-3, 7,0-20:10,08-10") == [
        "1",
        "2",
        "3",
        "7",
        "0",
        "10",
        "20",
        "08",
        "09",
        "10",
    ]
    for text, cause in (("\n", "has no lines"), ("a\nb\0c", "list:2: .*NUL")):
        with pytest.raises(SubmitError, match=cause):
            listed_items(text, "list")
    for text, cause in (("5-1", "rising"), ("1-9%2", "max_materialize"), ("1-9999999999", "limit")):
        with pytest.raises(SubmitError, match=cause):
            numbered_items(text)


@pytest.mark.parametrize(
    ("script", "line"),
    [
        (
            "#SBATCH -c 4 --mem=2G\r\n#SBATCH -t 90\r\n./a",
            "--cpus 4 --memory 2G --time 90m -- bash j",
        ),
        (
            "#!/bin/sh\n#SBATCH -N 2\n#SBATCH --ntasks-per-node 4\n#SBATCH --mem-per-cpu=500\n"
            "#SBATCH --time=1-02:00:30 # long\nmodule load x\nsrun -n 8 --mpi=pmix ./lmp -in a\n",
            "-n 8 --memory 500M --time 1d2h30s -- ./lmp -in a",
        ),
        (
            "#!/bin/sh\n#SBATCH --array=1-9%2 -J 'a b' --gres=gpu:a100:2 -o %x-%a.out\n./a",
            "--gpus 2 --name 'a b' --array 1-9 --set max_materialize=2 --set 'output=a b-{}.out' "
            "-- env 'SLURM_ARRAY_TASK_ID={}' /bin/sh j",
        ),
        (
            "#SBATCH -n 4 -o slurm.out\nmpirun -np $SLURM_NTASKS \\\n  pw.x -nk 2 \\\n"
            "  < scf.in > scf.out 2>&1 &\nwait",
            "-n 4 --set input=scf.in --set output=scf.out --set error=scf.out -- pw.x -nk 2",
        ),
        (
            "#SBATCH -a 1-3\nsrun lmp -in in.${SLURM_ARRAY_TASK_ID} 2>err | tee log",
            "--array 1-3 --set error=err -- env 'SLURM_ARRAY_TASK_ID={}' lmp -in in.{}",
        ),
    ],
)
def test_an_sbatch_script_gets_its_run_line(script, line):
    assert run_line_advice(script, "j").splitlines()[1] == f"  minipool run --detach {line}"


def test_sbatch_options_without_a_flag_are_named_and_other_scripts_pass():
    assert run_line_advice("#SBATCH --partition=big\n", "j").endswith("no flag here: partition.")
    assert run_line_advice("echo '#SBATCH -n 2'", "j") is None


def test_advice_names_flags_but_for_edits():
    text = "request_memory = 512 would fit, or `minipool edit 3 request_memory=MB`."
    assert in_flags(text) == "--memory 512 would fit, or `minipool edit 3 request_memory=MB`."
