package feed

// GapReason says why messages cannot be delivered.
type GapReason string

// The reasons for a gap. Only unavailable messages can still arrive, marked late.
const (
	Expired     GapReason = "expired"
	Purged      GapReason = "purged"
	Unavailable GapReason = "unavailable"
)
