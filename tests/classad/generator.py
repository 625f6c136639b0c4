"""Random ClassAd expressions over two fixed ads: mostly well typed, sometimes not.

It stays clear of the deliberate differences that docs/classads.md lists, and says so where it does.
"""

MY = """[ Cpus = 4; Load = 0.25; Owner = "Ann"; Idle = true; Both = 1; Nothing = undefined;
    Sizes = { 1, 2, 8 }; Twice = Cpus * 2; Fits = TARGET.Memory >= Twice; Far = Memory + 1;
    Loop = Loop + 1; Ping = TARGET.Pong ?: 1; East = West ?: 1; West = (East ?: 2) + 1;
    Inner = [ Cpus = 9; Up = Load; Own = Cpus; Mine = MY.Cpus; Theirs = TARGET.Memory; F = Memory ];
    Wanted = Level > Cpus ]"""
TARGET = """[ Memory = 2048; Arch = "X86_64"; Both = 2; Back = TARGET.Cpus + MY.Both; Near = Cpus;
    Pong = TARGET.Ping; Device = [ Own = Both; Theirs = TARGET.Both; F = Cpus ];
    Devices = { [ Level = 3 ], [ Level = 7 ], [ Level = 5; Cpus = 6 ] } ]"""

NAMES = """Cpus cpus LOAD Owner Idle Both Nothing Twice Fits Far Loop Ping East West Memory Arch
    Back Near Pong Missing""".split()  # noqa: SIM905
FIELDS = ("Cpus", "Up", "Own", "Mine", "Theirs", "F", "Load", "Memory", "a", "b", "Level")
INTEGERS = (0, 1, -1, 2, 3, 7, -8, 10, 63, 64, 65, 1024, 2**31, 2**53 + 1, 2**63 - 1, -(2**63))
REALS = ("0.0", "-0.0", "0.5", "1.5", "2.5", "-2.5", "1.0", ".1", "1e3", "1E-9", "1e308", "-1e308")
STRINGS = (
    *("", "a", "A", "abc", "ABC", "b a", "a,b", "a, B ,,c", " a;b ", "x86_64", "true", "FALSE"),
    *("12", " -3x", "2.5", "1e2", "0x1F", "1,2,3", "4, 0.5", "slot1@host", "a@b@c", "_", "é"),
    *("1.9", "1.10", "8.09.1", "8.9.01", "007", r"a\tb", r"q\"\\", r"a\nb", "it's", "x 'y z'"),
)
PATTERNS = (
    *("a", "^a", "b$", "[a-c]+", "(a)(b)?", "a|1", ".", "^(.+)@(.+)$", "(", "a{2}", "a{,1}", "A b"),
    *(
        r"\\d+",
        r"(\\w)\\W",
        r"\\.1",
        "[[:upper:]]",
        "(?i)b",
        r"\\Qa,\\E",
        r"c\\z",
        "(?<=a).",
        "[^a]",
    ),
)
BINARY = """+ - * / % < <= > >= == != =?= =!= is isnt && || && || & | ^ << >> >>>""".split()  # noqa: SIM905

# Each function with the kinds of its arguments; those after "?" are optional.
SCALAR_FUNCTIONS = {
    "isUndefined isError isBoolean isInteger isReal isString isList isClassAd size": "any",
    "int real bool floor ceiling round": "scalar",
    "string toUpper toLower debug": "scalar",
    "ifThenElse": "scalar scalar scalar",
    "pow": "amount number",
    "quantize": "amount step",
    "strcat": "? printable printable printable",
    "join": "? printable printable scalar",
    "substr": "ascii offset ? offset",
    "strcmp stricmp": "printable printable",
    "versioncmp versionGT versionGE versionLT versionLE versionEQ": "version version",
    "version_in_range": "version version version",
    "member identicalMember": "any list",
    "anyCompare allCompare": "comparison list scalar",
    "sum avg min max": "numbers",
    "stringListSize": "string ? delimiters",
    "stringListSum stringListAvg stringListMin stringListMax": "figures",
    "stringListMember stringListIMember stringListsIntersect": "string string ? delimiters",
    "stringListSubsetMatch stringListISubsetMatch": "string string ? delimiters",
    "stringList_regexpMember": "pattern string ? delimiters options",
    "regexp": "pattern string ? options",
    "regexpMember": "pattern list ? options",
    "regexps replace replaceAll": "pattern ascii template ? options",
    "interval": "seconds",
    "formatTime": "seconds ? layout",
    "envV1ToV2": "environment",
    "mergeEnvironment": "? environment environment",
    "listToArgs": "list ? syntax",
    "countMatches": "question contexts",
    "unparse": "name",
    "eval": "source",
    "userHome": "string ? string",
    "userMap": "string string ? string string",
    "noSuchFunction": "? scalar",
}
LIST_FUNCTIONS = {
    "split": "string ? delimiters",
    "splitUserName splitSlotName": "string",
    "argsToList": "string ? syntax",
    "evalInEachContext": "question contexts",
}
WORDS = {
    "pattern": PATTERNS,
    "comparison": ("<", "<=", "==", "!=", ">", ">=", "is", "isnt", "~"),
    "delimiters": (",", " ", ";", ", ", "@.", ""),
    "options": ("", "i", "m", "s", "x", "f", "g", "ifg"),
    "template": ("", "-", r"\\0", r"<\\1>", r"\\2\\1", r"\\x"),
    "layout": ("%Y-%m-%d", "%H:%M:%S", "%j %a %b", "100%%", ""),
    "figures": ("", "3", "1,2,4", "4, 0.5", "-1 7", "1,x", "1e2,3", "2x"),
    "environment": ("", "A=1", "B=2;A=x y", "A=3 C='p q'", "A", "C=it's", "a=;A=b=c"),
    "source": ("Cpus + 1", "TARGET.Memory", "1 +", "Far", r"\"a\"", "Missing"),
}


class Generator:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice

    def expression(self):
        return self.any(self.random.randint(1, 4))

    def any(self, depth):
        return self.pick([self.scalar] * 8 + [self.list, self.ad])(depth)

    def scalar(self, depth):
        if depth <= 0:
            return self.pick([self.literal, self.literal, self.reference])(0)
        forms = [self.operation] * 5 + [self.call] * 6 + [self.unary, self.choice, self.access]
        return self.pick(forms)(depth - 1)

    def literal(self, _):
        special = self.pick(["true", "false", "TRUE", "undefined", "error"])
        return self.pick([self.integer(0), self.pick(REALS), self.string(0), special])

    def reference(self, _):
        return self.pick(["", "", "MY.", "TARGET.", "target.", "other."]) + self.pick(NAMES)

    def operand(self, depth):
        """Often bare, so that the two parsers must agree on precedence."""
        text = self.scalar(self.random.randint(0, depth))
        return text if self.random.random() < 0.6 else f"({text})"

    def operation(self, depth):
        text = self.operand(depth) if self.random.random() < 0.95 else self.any(depth)
        for _ in range(self.pick([1, 1, 1, 2, 3])):
            text += f" {self.pick(BINARY)} {self.operand(depth)}"
        return text

    def unary(self, depth):
        return f"{self.pick('-+!~')} {self.operand(depth)}"

    def choice(self, depth):
        if self.random.random() < 0.4:
            return f"{self.operand(depth)} ?: ({self.scalar(depth)})"
        return f"{self.operand(depth)} ? {self.operand(depth)} : {self.operand(depth)}"

    def access(self, depth):
        field = self.pick(FIELDS)
        item = (
            f"{self.list(depth)}[{self.pick([0, 0, 1, 2, -1, self.reference(0), 'true', '1.0'])}]"
        )
        return self.pick([item, f"{self.ad(depth)}.{field}", f'{self.ad(depth)}["{field}"]'])

    def call(self, depth, table=SCALAR_FUNCTIONS):
        name, kinds = self.pick([(n, k) for names, k in table.items() for n in names.split()])
        required, _, optional = (part.split() for part in kinds.partition("?"))
        kinds = required + optional[: self.random.randint(0, len(optional))]
        return f"{name}({', '.join(self.argument(kind, depth) for kind in kinds)})"

    def argument(self, kind, depth):
        if self.random.random() < 0.08:
            wrong = ["undefined", "error", "true", "3"]
            # A list as the question of evalInEachContext crashes HTCondor's library.
            return self.pick(wrong if kind == "question" else [*wrong, "{ 1 }"])
        return f'"{self.pick(WORDS[kind])}"' if kind in WORDS else getattr(self, kind)(depth)

    def list(self, depth):
        if self.random.random() < 0.3:
            return self.pick(["Sizes", self.call(depth - 1, LIST_FUNCTIONS)])
        return self.several(self.scalar, depth - 1)

    def several(self, make, depth):
        return "{" + ", ".join(make(depth) for _ in range(self.random.randint(0, 3))) + "}"

    def ad(self, depth):
        if self.random.random() < 0.5:
            return self.pick(["Inner", "MY.Inner", "TARGET.Device", "Device"])
        other = self.pick(
            ["a", "b", "a + Cpus", "self.a", "[c = parent.a].c", self.scalar(depth - 1)]
        )
        return f"[a = {self.scalar(depth - 1)}; b = {other}]"

    def mostly(self, text, depth):
        return self.scalar(depth) if depth > 0 and self.random.random() < 0.3 else text

    def integer(self, depth):
        return self.mostly(str(self.pick([self.pick(INTEGERS), self.random.randint(-4, 9)])), depth)

    def number(self, depth):
        return self.pick([self.integer(depth), self.pick(REALS)])

    def amount(self, _):
        """Negative integers in pow and quantize are a listed difference."""
        return self.pick([str(self.random.randint(0, 2000)), self.pick("0123"), self.pick(REALS)])

    def offset(self, _):
        """Arguments past 32 bits are a listed difference."""
        return str(self.random.randint(-7, 7))

    def numbers(self, depth):
        return self.pick([self.several(self.number, 0), self.list(depth)])

    def string(self, depth):
        return self.mostly(f'"{self.pick(STRINGS)}"', depth)

    def ascii(self, _):
        """Cutting a character in half is a listed difference."""
        return f'"{self.pick([text for text in STRINGS if text.isascii()])}"'

    def printable(self, depth):
        """Turning a list of unevaluated expressions into a string is a listed difference."""
        return self.pick([self.scalar(depth), self.string(0), self.several(self.literal, 0)])

    def version(self, _):
        return f'"{"".join(self.random.choices("00199.a", k=self.random.randint(0, 5)))}"'

    def step(self, _):
        """Negative integer steps are a listed difference."""
        return self.pick(["0", "1", "4", "128", "0.5", "-1.5", "{}", "{1, 2, 8}", "{2.5, 4}"])

    def seconds(self, _):
        return str(self.random.randint(-1000, 10 ** self.random.randint(1, 9)))

    def syntax(self, _):
        return self.pick("123")

    def name(self, _):
        return self.pick([*NAMES, "MY.Twice", "Wanted"])

    def question(self, _):
        return self.pick(["Level > 4", "Wanted", "MY.Wanted", "Level + Cpus", "Level < Memory"])

    def contexts(self, _):
        return self.pick(["TARGET.Devices", "Devices", "{[Level = 5], undefined}", "{}", "Sizes"])
