package registry

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"treeline/pkg/event"
)

// schemaNotFound is the registry protocol's error code for an unknown id.
const schemaNotFound = 40403

type reply struct {
	Schema    string `json:"schema,omitempty"`
	ErrorCode int    `json:"error_code,omitempty"`
	Message   string `json:"message,omitempty"`
}

// Handle adds the call by which Avro clients fetch a schema.
func (r *Registry) Handle(mux *http.ServeMux) {
	mux.HandleFunc("GET /schemas/ids/{id}", func(w http.ResponseWriter, request *http.Request) {
		status, body := http.StatusNotFound, reply{ErrorCode: schemaNotFound, Message: "Schema not found"}
		if id, err := strconv.ParseUint(request.PathValue("id"), 10, 32); err == nil {
			switch text, err := r.store.get(request.Context(), event.SchemaID(id)); {
			case err == nil:
				status, body = http.StatusOK, reply{Schema: text}
			case !errors.Is(err, event.ErrUnknownSchema) && !errors.Is(err, errNotYet):
				status, body = http.StatusInternalServerError, reply{ErrorCode: 50001, Message: "The schemas cannot be read now"}
			}
		}
		w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
	})
}
