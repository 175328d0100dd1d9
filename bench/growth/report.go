package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

const mebibyte = 1 << 20

// A table holds the figures of one measurement, with a column for each size.
type table struct {
	Measurement string   `json:"measurement"`
	Sizes       []string `json:"sizes"`
	Rows        []*row   `json:"rows"`
	Error       string   `json:"error,omitempty"`
}

type row struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Values []float64 `json:"values"`          // By size.
	Ratio  float64   `json:"ratio,omitempty"` // At the large size over the usual one.
}

// begin opens the column of the next size.
func (t *table) begin(format string, args ...any) {
	t.Sizes = append(t.Sizes, fmt.Sprintf(format, args...))
	log.Printf("%s: %s", t.Measurement, t.size())
}

func (t *table) size() string { return t.Sizes[len(t.Sizes)-1] }

func (t *table) add(name, unit string, value float64) {
	log.Printf("  %s: %s %s", name, figure(value), unit)
	at := slices.IndexFunc(t.Rows, func(r *row) bool { return r.Name == name })
	if at < 0 {
		t.Rows = append(t.Rows, &row{Name: name, Unit: unit, Values: []float64{value}})
		return
	}
	r := t.Rows[at]
	r.Values = append(r.Values, value)
	if r.Values[0] != 0 {
		r.Ratio = value / r.Values[0]
	}
}

func (t *table) addTime(name string, d time.Duration) { t.add(name, "ms", d.Seconds()*1000) }

func (t *table) addMemory(name string, bytes float64) { t.add(name, "MiB", bytes/mebibyte) }

// percentile returns the smallest of the times that percent of them do not exceed.
func percentile(times []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)*percent+99)/100-1]
}

// figure keeps about three digits, and never uses an exponent.
func figure(value float64) string {
	decimals := 2 - math.Floor(math.Log10(math.Abs(value)))
	return fmt.Sprintf("%.*f", int(min(max(decimals, 0), 2)), value)
}

func printJSON(w io.Writer, tables []*table) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string][]*table{"results": tables})
}

func printTables(w io.Writer, tables []*table) error {
	out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, t := range tables {
		fmt.Fprintf(out, "\n%s\t", t.Measurement)
		for _, size := range t.Sizes {
			fmt.Fprintf(out, "%s\t", size)
		}
		fmt.Fprintln(out, "ratio")
		for _, r := range t.Rows {
			fmt.Fprintf(out, "%s\t", r.Name)
			for i := range t.Sizes {
				cell := "-"
				if i < len(r.Values) {
					cell = figure(r.Values[i]) + " " + r.Unit
				}
				fmt.Fprintf(out, "%s\t", cell)
			}
			ratio := "-"
			if r.Ratio != 0 {
				ratio = figure(r.Ratio)
			}
			fmt.Fprintln(out, ratio)
		}
	}
	return out.Flush()
}
