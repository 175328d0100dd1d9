package trust

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/wire"
)

const (
	reportKind = "trust-report"
	// maxSeconds, a century, keeps every received duration clear of overflow.
	maxSeconds = 100 * 365 * 24 * 3600
	// restartVersions is how far versions jump at a restart, to pass those
	// issued after the snapshot was taken.
	restartVersions = 1 << 36
)

// Envelope encodes r for sending. A report of one's own is signed with key;
// one that was heard keeps its reporter's signature.
func (r Report) Envelope(key ed25519.PrivateKey) *wire.LedgerEnvelope {
	signed := r.signed
	if signed == nil {
		signed = wire.Seal(key, reportKind, r.proto())
	}
	return &wire.LedgerEnvelope{Report: signed, AgeSeconds: r.Age.Seconds()}
}

// OpenReport verifies and decodes a received report.
func OpenReport(envelope *wire.LedgerEnvelope) (Report, error) {
	var body wire.LedgerReport
	from, err := wire.Open(envelope.GetReport(), reportKind, &body)
	if err != nil {
		return Report{}, fmt.Errorf("open trust report: %w", err)
	}
	r, err := reportFromProto(&body)
	if err != nil {
		return Report{}, fmt.Errorf("trust report from %s: %w", from, err)
	}
	if !plausible(envelope.GetAgeSeconds()) {
		return Report{}, fmt.Errorf("trust report from %s: its age is out of range", from)
	}
	r.From, r.Age, r.signed = from, seconds(envelope.GetAgeSeconds()), envelope.GetReport()
	return r, nil
}

// Snapshot encodes the ledger for storage.
func (l *Ledger) Snapshot(now time.Duration) ([]byte, error) {
	snapshot := &wire.LedgerSnapshot{Total: l.total}
	for _, id := range l.Peers() {
		if own, ok := l.Report(id, now); ok {
			snapshot.Own = append(snapshot.Own, own.proto())
		}
		for _, r := range l.AppendHeard(nil, id, now) {
			if r.signed != nil {
				snapshot.Heard = append(snapshot.Heard, r.Envelope(nil))
			}
		}
	}
	snapshot.Version = l.version
	return proto.Marshal(snapshot)
}

// Restore returns the ledger in a snapshot, at time zero and watching nobody.
// The time since the snapshot does not fade the evidence, since no clock that
// spans a restart can be believed. Store a new snapshot before sending any
// report, so that no version is issued twice.
func Restore(cfg Config, data []byte) (*Ledger, error) {
	var snapshot wire.LedgerSnapshot
	if err := proto.Unmarshal(data, &snapshot); err != nil {
		return nil, fmt.Errorf("decode trust ledger: %w", err)
	}
	l := NewLedger(cfg)
	l.total, l.version = snapshot.GetTotal(), snapshot.GetVersion()+restartVersions
	for _, body := range snapshot.GetOwn() {
		r, err := reportFromProto(body)
		if err != nil {
			return nil, fmt.Errorf("decode trust ledger: %w", err)
		}
		l.observe(r.Subject, 0).own = r.Evidence
	}
	for _, envelope := range snapshot.GetHeard() {
		r, err := OpenReport(envelope)
		if err != nil {
			return nil, fmt.Errorf("decode trust ledger: %w", err)
		}
		l.Absorb(r, 0)
	}
	return l, nil
}

func (r Report) proto() *wire.LedgerReport {
	return &wire.LedgerReport{
		Subject: []byte(r.Subject), Version: r.Version, Total: r.Total,
		Leaves: r.Leaves, Failures: r.Failures, Defaults: r.Defaults,
		ObservedSeconds: r.Observed.Seconds(), FadedDepartures: r.Departures, FadedHours: r.Hours,
		FailedAt: used(r.FailedAt[:]),
	}
}

func reportFromProto(body *wire.LedgerReport) (Report, error) {
	subject, err := peer.IDFromBytes(body.GetSubject())
	if err != nil {
		return Report{}, fmt.Errorf("its subject is no peer id: %w", err)
	}
	if !plausible(body.GetObservedSeconds()) || !plausible(body.GetFadedDepartures()) || !plausible(body.GetFadedHours()) {
		return Report{}, errors.New("its evidence is out of range")
	}
	r := Report{
		Subject: subject, Version: body.GetVersion(), Total: body.GetTotal(),
		Evidence: Evidence{
			Leaves: body.GetLeaves(), Failures: body.GetFailures(), Defaults: body.GetDefaults(),
			Observed: seconds(body.GetObservedSeconds()), Departures: body.GetFadedDepartures(), Hours: body.GetFadedHours(),
		},
	}
	copy(r.FailedAt[:], body.GetFailedAt())
	return r, nil
}

// plausible is false for NaN too.
func plausible(x float64) bool {
	return x >= 0 && x <= maxSeconds
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second))
}
