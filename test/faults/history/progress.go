package history

// Progress measures how much a history proves. A network that refuses every
// publish loses nothing, and must not pass for that.
type Progress struct {
	Acknowledged int // Messages answered with 201.
	UnderFault   int // Those of them answered while a fault was in force.
	Resumes      int // Times that a follower went on with messages from another peer.
}

// Progress counts what the history achieved.
func (h *History) Progress() Progress {
	var p Progress
	for _, publish := range h.Publishes {
		if publish.Outcome != Acknowledged {
			continue
		}
		p.Acknowledged += len(publish.Values)
		if publish.UnderFault {
			p.UnderFault += len(publish.Values)
		}
	}
	for _, reader := range h.Followers {
		previous := ""
		for _, connection := range reader.Connections {
			if len(Reader{Connections: []Connection{connection}}.Committed()) == 0 {
				continue
			}
			if previous != "" && previous != connection.Peer {
				p.Resumes++
			}
			previous = connection.Peer
		}
	}
	return p
}

func (p Progress) reaches(floor Progress) bool {
	return p.Acknowledged >= floor.Acknowledged && p.UnderFault >= floor.UnderFault && p.Resumes >= floor.Resumes
}
