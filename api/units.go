package api

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const day = 24 * time.Hour

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	"y": 365 * day, "year": 365 * day, "years": 365 * day,
}

var durationTerm = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(\pL+)\s*`)

// Duration is a length of time that is written as people do: 90s, 1h30m, 7d,
// "2 weeks". In JSON it is such a string, or null when zero.
type Duration time.Duration

// ParseDuration reads a [Duration]. A day is 24 hours, and a year 365 days.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[strings.ToLower(term[2])] == 0 {
			return 0, fmt.Errorf("%.40q is not a duration; write a number and a unit (s, m, h, d or w), such as 90s, 1h30m or 7d", text)
		}
		if term[2] == "M" {
			return 0, fmt.Errorf("%.40q could mean minutes or months; write m for minutes, or count days, such as 30d", text)
		}
		count, err := strconv.ParseFloat(term[1], 64)
		length := math.Round(count * float64(durationUnits[strings.ToLower(term[2])]))
		if err != nil || length+float64(total) > float64(200*365*day) {
			return 0, fmt.Errorf("%.40q is too long; the longest duration is 200y", text)
		}
		total += time.Duration(length)
		if rest = rest[len(term[0]):]; rest == "" {
			return total, nil
		}
	}
}

// String writes the duration without empty units: 7d, 1h30m, 1.5s.
func (d Duration) String() string {
	var text string
	rest := time.Duration(d)
	for _, unit := range []string{"d", "h", "m"} {
		if length := durationUnits[unit]; rest >= length {
			text += strconv.FormatInt(int64(rest/length), 10) + unit
			rest %= length
		}
	}
	if rest != 0 || text == "" {
		text += rest.String()
	}
	return text
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// MarshalJSON implements [json.Marshaler].
func (d Duration) MarshalJSON() ([]byte, error) {
	if d == 0 {
		return []byte("null"), nil
	}
	return json.Marshal(d.String())
}

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, d.UnmarshalText) }

// Size is a number of bytes. It is read from a number or from text such as
// 500MB or "10 GiB", and written to JSON as a number.
type Size int64

// ParseSize reads a [Size].
func ParseSize(text string) (int64, error) {
	if strings.Contains(text, ",") {
		return 0, fmt.Errorf("the comma in %.40q could mark thousands or a fraction; write a size such as 1500MB or 1.5GB", text)
	}
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || size > math.MaxInt64 {
		return 0, fmt.Errorf("%.40q is not a size; write a number of bytes, or one with a unit, such as 500MB or 10GiB", text)
	}
	return int64(size), nil
}

// String rounds the size for people: 1.5 GiB.
func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	parsed, err := ParseSize(string(text))
	*s = Size(parsed)
	return err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Size) UnmarshalJSON(data []byte) error { return unmarshalScalar(data, s.UnmarshalText) }

// unmarshalScalar gives parse the text of a JSON string or number.
func unmarshalScalar(data []byte, parse func([]byte) error) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		return parse([]byte(text))
	}
	var number float64
	if err := json.Unmarshal(data, &number); err != nil {
		return parse(data)
	}
	return parse(strconv.AppendFloat(nil, number, 'f', -1, 64))
}
