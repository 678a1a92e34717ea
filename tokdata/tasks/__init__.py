"""What `labels` holds. Each task is a small public class, and the pipeline that carries it out."""
