package name

import (
	"slices"
	"strings"
	"testing"
)

func TestValidNamesAreNormalised(t *testing.T) {
	for input, want := range map[string]string{
		"chat":                         "chat",
		"Tele.host-1.cpu_0":            "Tele.host-1.cpu_0",
		"注文.東京":                        "注文.東京",
		"हिन्दी":                       "हिन्दी",
		"cafe\u0301":                   "caf\u00e9",
		strings.Repeat("x", MaxBytes):  strings.Repeat("x", MaxBytes),
		strings.Repeat("e\u0301", 127): strings.Repeat("\u00e9", 127),
	} {
		if got, err := Topic(input); got != want || err != nil {
			t.Errorf("Topic(%q) = %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		parse       func(string) (string, error)
		input, want string
	}{
		{Topic, "", "empty"},
		{Topic, "a..b", "empty segment"},
		{Topic, "a.", "empty segment"},
		{Topic, "a/b", `contains '/'`},
		{Topic, "a\x1b[2J", `contains '\x1b'`},
		{Topic, "$consumer.x", `contains '$'`},
		{Topic, "a.*", "wildcard"},
		{Topic, "a\xff", "UTF-8"},
		{Topic, strings.Repeat("x", MaxBytes+1), "256 bytes"},
		{Topic, strings.Repeat("x", 1<<20), "at most 255"},
		{Pattern, "a.**.b", "before its end"},
		{Pattern, "a*", "inside a segment"},
		{Pattern, "***", "inside a segment"},
		{Consumer, strings.Repeat("x", MaxConsumerBytes+1), "at most 128"},
	} {
		if _, err := c.parse(c.input); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got error %v, want one with %q", c.input, err, c.want)
		}
	}
}

func TestCheckTopic(t *testing.T) {
	for input, valid := range map[string]bool{
		"a.b": true, "$consumer.loader.7": true, "$": false, "$$a": false, "cafe\u0301": false, "a.*": false,
	} {
		if err := CheckTopic(input); (err == nil) != valid {
			t.Errorf("CheckTopic(%q) = %v", input, err)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, topic string
		want           bool
	}{
		{"a", "a", true}, {"a", "A", false}, {"a", "a.b", false}, {"a.b", "a", false},
		{"*", "a", true}, {"*", "a.b", false}, {"a.*.c", "a.b.c", true}, {"a.*.c", "a.b.d", false},
		{"**", "a", true}, {"a.**", "a", false}, {"a.**", "a.b.c", true}, {"a.**", "ab.c", false},
		{"**", "$consumer.x.1", false}, {"*.x.1", "$consumer.x.1", false}, {"$consumer.x.1", "$consumer.x.1", true},
	} {
		if got := Match(c.pattern, c.topic); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.pattern, c.topic, got)
		}
	}
}

func TestSpecificity(t *testing.T) {
	want := []string{"a.b.c", "a.b.*", "a.b.**", "a.*.c", "*.b.c", "a.*.*", "a.*.**", "a.**", "*.*.c", "*.*.*", "**"}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, CompareSpecificity)
	if !slices.Equal(got, want) {
		t.Errorf("got order %v", got)
	}
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"a.b", "a.*.c", "**", "cafe\u0301.**", "a..b", "$x", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		pattern, err := Pattern(input)
		if err != nil {
			return
		}
		if again, err := Pattern(pattern); again != pattern || err != nil {
			t.Fatalf("the normal form %q parses as %q, %v", pattern, again, err)
		}
		topic := strings.ReplaceAll(pattern, "*", "x")
		if err := CheckTopic(topic); err != nil || !Match(pattern, topic) {
			t.Fatalf("%q should be a topic that matches %q (error %v)", topic, pattern, err)
		}
	})
}
