package api

import (
	"encoding/json"
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0s", "90s": "1m30s", "1h30m": "1h30m", " 7D ": "7d", "2 weeks": "14d", "1.5d": "1d12h", "1d 250ms": "1d250ms",
		"": "", "7": "", "-1h": "", "1,5h": "", "6M": "", "1 month": "", "999y": "",
	} {
		got := ""
		if d, err := ParseDuration(text); err == nil {
			got = Duration(d).String()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzDuration(f *testing.F) {
	f.Add("1w 2d3h4m5.006s")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(Duration(d).String()); err != nil || again != d || d < 0 {
			t.Errorf("%q is %v, and then %v, %v", text, d, again, err)
		}
	})
}

func TestSizes(t *testing.T) {
	const refused = -1
	for text, want := range map[string]Size{
		`1048576`: 1 << 20, `1e6`: 1e6, `"500MB"`: 500e6, `" 1.5 gib"`: 3 << 29, `0`: 0,
		`-1`: refused, `"1,5GB"`: refused, `"lots"`: refused, `""`: refused, `true`: refused, `"9EiB"`: refused,
	} {
		var got Size
		if json.Unmarshal([]byte(text), &got) != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

func TestSettingsTellOmittedFromClearedFromEmpty(t *testing.T) {
	for want, settings := range map[string]TopicSettings{
		`{}`:                               {},
		`{"replicas":null,"max_age":"7d"}`: {Replicas: Clear[int](), MaxAge: Set(Duration(7 * 24 * time.Hour))},
		`{"max_age":"0s","max_bytes":0,"keep_on":[],"protected":false}`: {
			MaxAge: Set(Duration(0)), MaxBytes: Set(Size(0)), KeepOn: Set[[]string](nil), Protected: Set(false),
		},
	} {
		var decoded TopicSettings
		if err := json.Unmarshal([]byte(want), &decoded); err != nil {
			t.Fatal(err)
		}
		for _, s := range []TopicSettings{settings, decoded} {
			if got, err := json.Marshal(s); err != nil || string(got) != want {
				t.Errorf("got %s, %v; want %s", got, err, want)
			}
		}
	}
}
