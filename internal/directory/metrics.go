package directory

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	changes  *prometheus.CounterVec
	rejected prometheus.Counter
	pulls    prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, topics func() int) metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "peerd_directory_topics",
		Help: "Topics in the whole network, as far as this peer knows.",
	}, func() float64 { return float64(topics()) })
	return metrics{
		changes: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "peerd_directory_changes_total",
			Help: "New versions of directory records, by origin: local or remote.",
		}, []string{"origin"}),
		rejected: factory.NewCounter(prometheus.CounterOpts{
			Name: "peerd_directory_rejected_total",
			Help: "Forged or malformed directory records received.",
		}),
		pulls: factory.NewCounter(prometheus.CounterOpts{
			Name: "peerd_directory_pulls_total",
			Help: "Requests for records sent after finding that a neighbour's directory differs.",
		}),
	}
}
