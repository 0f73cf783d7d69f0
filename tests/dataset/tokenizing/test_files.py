"""Every format, however it was saved, gives a clean file's tokens or names what is wrong."""

import csv
import gzip
import io
import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
from tiny import CORPUS, TokenizingCase, byte_level, json_lines, records, sentence_piece, turns

PAIRS = [
    {"prompt": 'one, "two"; é ', "completion": " three\n\nfour "},
    {"prompt": "why?", "completion": "grain"},
]
CHATS = [{"messages": turns("why?", "grain\n")}, {"messages": turns("é", "two", "a", "b")}]


def table(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=1)
    return file.getvalue()


def as_saved(text):
    yield text.encode()
    yield b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    yield gzip.compress(text.encode("utf-16"))


class Formats(TokenizingCase):
    def test_each_format_gives_the_same_tokens(self):
        for rows in (PAIRS, CHATS):
            expected = self.tokenize(rows)
            for name, text in [
                ("a.txt", "\n" + json_lines(rows).replace("\n", " \n\n")),
                ("a.json", json.dumps(rows)),
                ("a.jsonl", json.dumps(rows, indent=2)),
                ("a.json", "\n".join(json.dumps(row, indent=2) for row in rows)),
                ("a.CSV", table(rows)),
                ("a.tsv", table(rows, delimiter="\t")),
            ]:
                for contents in as_saved(text):
                    with self.subTest(name=name, contents=contents):
                        self.assertEqual(self.tokenize(contents, name), expected)
            self.assertEqual(self.tokenize(parquet(rows), "a"), expected)
            self.assertEqual(self.tokenize(gzip.compress(parquet(rows)), "a.gz"), expected)

    def test_a_table_as_spreadsheets_and_people_write_it(self):
        expected = self.tokenize([{"prompt": "a, b", "completion": "c"}, PAIRS[1]])
        for name, text in [
            ("a.csv", "sep=;\nMy prompts, 2024\n\n;\nPrompt;COMPLETION\na, b;c\n;\n\nwhy?;grain"),
            ("a.csv", ',"prompt",note,completion,\n0,"a, b",x,"c"  \n1,why?,,grain,\n'),
            ("a.csv", 'prompt, completion \n"a, b", c \nprompt, completion \nwhy?, grain \n'),
            ("a.txt", "prompt\tcompletion\na, b\tc\nwhy?\tgrain\n"),
        ]:
            with self.subTest(text):
                self.assertEqual(self.tokenize(text, name), expected)
        self.assertEqual(
            self.tokenize('text\na, b; c\n"d\ne"\n', "a.csv"),
            self.tokenize([{"text": "a, b; c"}, {"text": "d\ne"}]),
        )

    def test_what_is_wrong_with_a_file_is_named_with_its_place(self):
        good = '{"text": "a"}'
        for name, contents, *phrases in [
            ("a.jsonl", f'{good}\n{{"text": "b}}\n{good}', "line 2", "not valid JSON"),
            ("a.jsonl", f"My data\n{good}", "line 1", "not valid JSON"),
            ("a.jsonl", f'{good}\n{{"text": "café"}}'.encode("latin-1"), "line 2", "not UTF-8"),
            ("a.jsonl", f"{good}\n" + "[" * 100_000, "line 2", "nested too deeply"),
            ("a.jsonl", " \n", "no records"),
            ("a.json", f'[\n{good},\n{{\n"text" "b"}}]', "line 3 (record 2)", "line 4"),
            ("a.json", f"[\n{good}\n{good}]", "line 3", "comma"),
            ("a.json", f"[\n{good},", "ends inside"),
            ("a.csv", 'prompt,completion\n"a\nb",c\nd,e,f\n', "line 4", "this row has 3"),
            ("a.csv", 'prompt,completion\na,"b\nc,d\n', "line 2", "quote"),
            ("a.csv", "prompt,completion\na,\n", "line 2", "`completion` is empty"),
            ("a.csv", "prompt,completion\na,b\ncompletion,prompt\n", "line 3", "second header"),
            ("a.csv", "question,answer\na,b\n", "header", "`prompt` and `completion`"),
            ("a.csv", "text,Text\na,b\n", "two columns"),
            ("a.txt", "a\nb\ncafé".encode("latin-1"), "line 3", "not UTF-8"),
            ("a.gz", gzip.compress(bytes(100)), "binary"),
            ("a.gz", gzip.compress(good.encode())[:-5], "truncated"),
            ("a.parquet", parquet([{"text": "a"}, {"text": None}]), "row 2", "no fields"),
            ("a.parquet", parquet([{"content": "a"}]), "has only content"),
            ("a.parquet", parquet(PAIRS)[:-9], "as Parquet"),
        ]:
            with self.subTest(phrases):
                self.assert_refused(contents, name, *phrases, name=name)
        long_second = table([{"text": "a\nb"}, {"text": "c " * 20}])
        self.assert_refused(long_second, "1 of its 2", "line 4", name="a.csv", positions=9)

    def test_a_json_array_is_read_across_blocks(self):
        rows = [
            {"input_ids": [row] * (row % 9 + 2), "id": ["é\\", None, 1.5e-7]} for row in range(5000)
        ]
        rows[7]["note"] = "a" * 200_000
        got = self.tokenize(json.dumps(rows, indent=1), "a.json")
        self.assertEqual([ids for ids, _ in got], [row["input_ids"] for row in rows])

    def test_plain_text_gives_the_tokens_of_the_whole(self):
        words = CORPUS[0].split(" ")
        text = " ".join(random.Random(1).choices(words, k=40_000))
        for backend in (byte_level, sentence_piece):
            self.use(backend(), None)
            expected = self.tokenizer.encode(text)
            contents = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
            ((ids, _),) = self.tokenize(contents, "a.txt", positions=len(expected) - 1)
            self.assertTrue(ids == expected)
        text = json_lines(PAIRS)
        expected = self.tokenizer.encode(text)
        rows = self.tokenize(text, data_format="text", positions=len(expected) - 1)
        self.assertEqual(rows, [(expected, expected)])

    def test_ten_times_the_records_take_no_more_memory(self):
        def peak(name, text):
            (self.folder / name).write_text(text)
            tracemalloc.start()
            records.tokenize(str(self.model), str(self.folder / name), None, str(self.folder / "o"))
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            return most

        rows = [{"input_ids": [1000, 2000], "note": "a" * 1000}] * 300
        for name, write in [("a.jsonl", json_lines), ("a.json", json.dumps), ("a.csv", table)]:
            self.assertLess(peak(name, write(rows * 10)), 1.2 * peak(name, write(rows)), name)
