"""Google's `generateContent` format, at the Gemini API and at Vertex AI."""
