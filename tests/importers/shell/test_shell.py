"""What a script would pass to a command, against what bash itself passes."""

# ruff: noqa: E501  # A script reads best on one line.

import shutil
import subprocess

import pytest

from placer.importers.shell.launch_tracer import LaunchTracer, Request
from placer.importers.shell.state import Budget

SCRIPTS = [
    r"""A=x; c=y; show ${A}_b$c-d a\
b "x"y '' "" $none "$A$c" \$A '$A' "\$A \" \q" a$ $'t\tu'""".replace("$none ", ""),
    'E=; S="a  b"; show $E "$E" $S "$S" x${S}y ${E:-d e} "${E:-d e}" ${E-u} ${S:+"p q"} ${U:=7} $U',
    'A=(a "b c" # note\n d); A+=(e); show "${A[@]}" ${A[*]} "${A[*]}" ${#A[@]} ${A[1]} "${A[@]:1:2}"',
    'A=(); B=(1 2); show "${A[@]}" "x${B[@]}y" "${!B[@]}" ${B[-1]} $B; B[1]=7; show ${B[@]}',
    "x=7 y=2; show $((x/y)) $(($x*$y+1)) $((-x/y)) $((-x%y)) $((2**3**2)) $(((x>y)?1:0)) $[x-y]",
    'show $((010+0x10+2#11)) $((10#08)) $((1<<4|1)) $((!0&&3)) $((-2**2)) $((1-2-3)) $(( "4" ))',
    'i=1; ((i++)); ((i*=3)); let "i+=1" j=i*2; declare -i k=i+1; show $i $j $k',
    'show $(expr 6 \\* 7) `echo a b` "$(echo "a  b")" $(seq 2 2 6) $(basename /a/b) {1..3}',
    "p=/a/b.c.d; show ${p##*/} ${p#*/} ${p%.*} ${p%%.*} ${p//./-} ${p/b/x/y} ${p:1:3} ${#p} ${p^^}",
    'a=b; b=5; show ${!a}; v="a,b"; show ${v//,/ }; export "n=3" m=$v; show $n $m',
    'show $1 "$2" $# "$@" "${@:2}" $*; shift; show "$@" ${5:-none}; set -- z; show $1',
    '[ a = b -o 2 -gt 1 ] && show or; [ a = a -a 1 -ge 2 ] || show and; [ ! -z "x" ] && show z',
    'm=llama-7b; [[ $m == llama* && ! $m == "llama*" ]] && show glob; [[ 2 -lt 10 ]] && show lt',
    "[[ 7b =~ ^([0-9]+)b$ ]] && show ${BASH_REMATCH[1]}; [[ ( a = b ) || x ]] && show or",
    "for s in 7 13 70; do if [ $s = 7 ]; then show a; elif (( s < 20 ))\nthen show b; else show c; fi; done",
    'for m in 7b x "a b"; do case $m in 7[bB]|8b) show 1;; ("a b") show 2 ;;\n*) show 3\nesac; done',
    "for ((i=0; i<5; i++)); do [ $i = 1 ] && continue; [ $i = 3 ] && break; show $i; done",
    'while [[ $# -gt 0 ]]; do show "$1"; shift; done; n=0; until [ $n = 2 ]; do n=$((n+1)); done; show $n',
    'x=1; f() { local x=2; g "$@"; return 1; show no; }; function g { show $x $1; }; f a || show $x',
    "x=1; (x=2); { x=$x$x; }; echo | x=9; show $x; x=3 true; show $x; unset x; show ${x:-gone}",
    r"""export e=1; p=2; bash -c "show $p \$e \${p:-lost} 'a b'"; bash -c 'show "$0" "$@"' a b""",
    "v=1; t=$(cat <<EOF\na $v \\$v \\\n b\nEOF\n); show $t; bash <<'EOF'\nshow ${v:-lost}\nEOF",
    "read -r -d '' t <<EOF\n--a 1\n--b 2\nEOF\nshow $t; read a b <<< '1 2 3'; show $a \"$b\"",
    'IFS=, read -ra l <<< "a,b c"; show "${l[@]}"; IFS=: read x y <<< 1:2; show $y',
    "c='show \"a b\" c'; eval $c; $c; declare -A m=([k]=v); m[j]=w; k=k; show ${m[$k]} ${m[j]}",
    'set -- -n 4 -v; while getopts "n:v" o; do case $o in n) show $OPTARG;; v) show v;; esac; done',
    r"""printf -v f -- '--a %d --b %s%%' 2 x; show $f $(printf '%s=%s\n' a 1 b) "$(printf x)"; eval "show $(printf '%q ' 'a b' c)"
""",
    'mapfile -t m <<EOF\n--a\nb c\nEOF\nshow "${m[@]}" ${#m[@]}',
    "echo 'show $1' > r.sh; chmod +x r.sh; bash ./r.sh a; source $PWD/r.sh b",
    r"""v='3(x2),2'; show $(echo $v | cut -d, -f2) $(echo $v | cut -d: -f2) $(echo $v | tr -d '()') $(echo "a  b" | awk '{print $NF}') $(echo $v | awk -F'[(x)]' '{ print $3 }')""",
    r"""v='8(x4)'; show $(echo $v | sed 's/(x\([0-9]*\))/ \1/') $(echo $v | sed -r 's/[0-9]/n/g') $(echo $v | grep -o '[0-9]\+') $(echo $v | grep -oP '^\d+')""",
    "show a >&1 2>/dev/null # b\nshow c#d; ! false && show e; exit 0; show f",
]


def followed(text, folder, arguments=()):
    request = Request(arguments, {}, None, 8)
    tracer = LaunchTracer(str(folder / "a.sh"), request, lambda words: words[0] == "show", Budget())
    tracer.follow(text)
    return [start.words[1:] for start in tracer.starts]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("text", SCRIPTS, ids=range(len(SCRIPTS)))
def test_commands_get_the_words_that_bash_gives_them(tmp_path, text):
    show = "show() { printf '%s\\037' \"$@\"; echo; }; export -f show\n"
    arguments = ["one", "two words"]
    real = subprocess.run(
        ["bash", "-c", show + text, "a.sh", *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={"PATH": "/usr/local/bin:/usr/bin:/bin"},
    )
    expected = [line.split("\x1f")[:-1] for line in real.stdout.split("\n")[:-1]]
    assert expected and not real.stderr
    assert followed(text, tmp_path, arguments) == expected


def test_nothing_is_run_or_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "touch a; x=$(touch b)`touch c`; echo 1 > d; eval touch e; bash -c 'touch f'; show done"
    assert followed(text, tmp_path) == [["done"]] and not list(tmp_path.iterdir())


def test_a_sourced_file_is_read_beside_the_script_but_not_elsewhere(tmp_path):
    (folder := tmp_path / "project/jobs").mkdir(parents=True)
    (folder / "near.sh").write_text("a=1")
    (folder / "moved.sh").write_text("b=2")
    (tmp_path / "far.sh").write_text("c=3")
    text = f'source "$(dirname "$0")/near.sh"; . $ROOT/moved.sh; . {tmp_path}/far.sh; show $a $b ${{c:-0}}'
    assert followed(text, folder) == [["1", "2", "0"]]
